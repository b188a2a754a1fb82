"""Runs the code that a GPU would, on a CPU."""

from recutils.kernels import windows, windows_cpu
from recutils.nn.text_cnn import MaskedBatchNorm


def use_gpu_code_path(monkeypatch):
    """Make CPU tensors take the text CNN's plain torch functions, which a GPU runs."""
    monkeypatch.setattr(windows_cpu, "find_windows", windows.find_windows)
    monkeypatch.setattr(windows_cpu.ScoreWindows, "apply", lambda *x: windows.score_windows(*x[:3]))
    monkeypatch.setattr(MaskedBatchNorm, "forward", MaskedBatchNorm.normalize_padded)
