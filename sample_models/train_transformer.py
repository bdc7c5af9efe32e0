#!/usr/bin/env -S uv run --script
# /// script
# requires-python = ">=3.11"
# dependencies = ["torch==2.14.1", "timm==1.0.32", "onnx", "onnxscript", "scikit-learn"]
# ///
"""Train a tiny vision transformer on the digits, and write it with PyTorch's ONNX exporter."""

import argparse
from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from timm.models import VisionTransformer

SEED, EPOCHS, BATCH = 0, 100, 64
# The exporter's other entries hold the paths of this machine's source files.
KEPT_METADATA = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"


def trained(images: torch.Tensor, labels: torch.Tensor) -> torch.nn.Module:
    net = VisionTransformer(8, 2, 1, 10, embed_dim=32, depth=2, num_heads=4, mlp_ratio=2)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps)
    for _ in range(EPOCHS):
        for picks in torch.randperm(len(labels)).split(BATCH):
            noisy = images[picks] + 0.1 * torch.randn_like(images[picks])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(noisy), labels[picks]).backward()
            optimizer.step()
            schedule.step()
    return net.eval()


def main(path: Path) -> None:
    torch.manual_seed(SEED)
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    training, held_out = train_test_split(
        range(len(labels)), test_size=0.2, stratify=labels, random_state=SEED
    )
    net = trained(images[training], labels[training])
    print("right:", int((net(images[held_out]).argmax(1) == labels[held_out]).sum()))
    ends = {"input_names": ["image"], "output_names": ["logits"]}
    program = torch.onnx.export(net, (images[:2],), dynamic_shapes=({0: "batch"},), **ends)
    model = program.model_proto
    for node in model.graph.node:
        for entry in [entry for entry in node.metadata_props if entry.key not in KEPT_METADATA]:
            node.metadata_props.remove(entry)
    onnx.save(model, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    main(parser.parse_args().folder / "digits_vit.onnx")
