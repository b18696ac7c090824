"""A CUDA emulator: NVRTC → PTX → bytecode → interpreter, behind a stand-in for CuPy."""
