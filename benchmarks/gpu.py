"""Time the OpenCL backend on a GPU beside PyTorch's CUDA graphs, on nine of timm's networks.

It needs `pip install torch timm onnxscript`. Both sides compute in float32, PyTorch with cuDNN in
its benchmark mode and without TF32. Each figure is the median of interleaved, warm runs, with the
copies of input and output. Both must give the same answer.

Without CUDA, the peer is PyTorch's eager mode on the CPU. That checks the results and counts the
launches, but its times say nothing about a GPU.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from timing import milliseconds

import nnkit
from nnkit.backends.opencl.device import context_for, is_gpu

NETWORKS = (
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "efficientnet_b0",
    "resnet50",
    "inception_v3",
    "convnext_tiny",
    "vit_small_patch16_224",
    "mobilevit_xxs",
    "swin_tiny_patch4_window7_224",
)


@torch.no_grad()
def seeded(name, batch):
    """A network and an input. Its initial zeros and tiny scales would hide whole blocks."""
    torch.manual_seed(0)
    net = timm.create_model(name).eval()
    size = net.default_cfg["input_size"]
    for parameter in net.parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    net(torch.randn(2, *size))
    return net.eval(), torch.randn(batch, *size)


def as_cuda_graph(net, x):
    """Like nnkit, it takes an ordinary array and gives one, through pinned memory."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    net, source, pinned_source = net.cuda(), x.cuda(), x.pin_memory()
    # cuDNN must have chosen its algorithms before the capture, and on another stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            net(source)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = net(source)
    pinned_result = result.cpu().pin_memory()

    def run():
        source.copy_(pinned_source.copy_(x), non_blocking=True)
        graph.replay()
        pinned_result.copy_(result, non_blocking=True)
        torch.cuda.synchronize()
        return pinned_result.numpy().copy()

    return run


@torch.no_grad()
def measure(name, arguments, folder):
    net, x = seeded(name, arguments.batch)
    if not (path := folder / f"{name}_{arguments.batch}.onnx").exists():
        torch.onnx.export(net, (x,), path, dynamo=True, external_data=False, verbose=False)
    options = {"device": arguments.device, "tiling": "gpu", "tune": arguments.tune}
    model, array = nnkit.load(path), x.numpy()
    runner, output = model.compile("opencl", **options), model.outputs[0].name
    runs = {"nnkit": lambda: runner.run(array)[output]}
    if torch.cuda.is_available():
        runs[f"CUDA graph on {torch.cuda.get_device_name()}"] = as_cuda_graph(net, x)
    else:
        runs["PyTorch on the CPU"] = lambda: net(x).numpy()
    ours, theirs = (run() for run in runs.values())
    np.testing.assert_allclose(ours, theirs, 0, 1e-3 * abs(theirs).max(), err_msg=name)
    return milliseconds(runs), runner.backend


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NETWORKS, metavar="NETWORK")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--device", help="a number from `nnkit devices`, or part of a name")
    parser.add_argument("--tune", action="store_true", help="first time each layer's schedules")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the ONNX files for reuse")
    arguments, ratios = parser.parse_args(), []
    if torch.cuda.is_available() and not is_gpu(context_for(arguments.device).devices[0]):
        parser.error(
            "OpenCL would run on the CPU. To reach NVIDIA's driver, set OCL_ICD_VENDORS to a "
            "folder with a file nvidia.icd that holds the line libnvidia-opencl.so.1"
        )
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as temporary:
            (folder := arguments.exports or Path(temporary)).mkdir(parents=True, exist_ok=True)
            times, backend = measure(name, arguments, folder)
        ours, theirs = times.values()
        ratios.append(ours / theirs)
        cells = ", ".join(f"{who} {ms:.3g} ms" for who, ms in times.items())
        launches = len(backend.plan.launches)
        print(f"{name}: {launches} launches; {cells}; ratio {ratios[-1]:.2f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    print(f"{backend.description}, batch {arguments.batch}")


if __name__ == "__main__":
    main()
