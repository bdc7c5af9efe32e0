"""Random networks through every pass, backend, writer and target, judged by outside runtimes."""
