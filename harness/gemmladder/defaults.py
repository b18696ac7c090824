"""Default limits, sizes and folders. Light enough for `--help` to import."""

from pathlib import Path

TIMEOUT = 40.0  # seconds for one call, compilation included
MEMORY_GIB = 2.0  # for one kernel, besides its operands

BENCH_SHAPE = "1000x1000x1000"
COUNTED_SHAPE = "256x256x256"
BENCH_BUDGET = 10.0  # seconds
STUDY_BUDGET = 2.5  # seconds a point
FULL_BUDGET = 60.0

ABLATION_SIZES = (100, 1000)
SCALING_SIZES = (100, 300, 1000, 2000, 4000)
FULL_SIZES = (5000, 10000)
THREADS_SIZE = 1000
SWEEP_SIZES = (1000,)
GPU_SIZES = (100, 1000, 5000, 10000)
CUBLAS_SIZES = (125, 1000, 4096)
COUNTED_SIZES = (64, 128, 256)  # where the GPU is emulated
IMAGE_SIZES = (32, 64, 128, 224, 448)
CHANNELS = (128, 256, 384, 512)

RESULTS = Path("report/results")
NOTES = Path("report/notes")
OUT = Path("report/out")
GRADES = Path("grades")
ASSIGNMENT = "cs521"
VALIDATION = Path("report/gpu-validation")
