"""Where arrays live, and how maths that is written in PyTorch gets executed."""

from statewise.backends.base import Backend


def make_backend(device: str, choice: str) -> Backend:
    """`auto` is Numba on the CPU and CUDA graphs on a GPU; `torch` is plain eager PyTorch."""
    if device == "cpu" and choice == "auto":
        from statewise.backends.compiled import CompiledBackend

        return CompiledBackend()
    from statewise.backends.eager import TorchBackend

    return TorchBackend(device, graphs=choice == "auto")
