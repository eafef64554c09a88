"""What NVRTC makes of the step kernels: registers and spills on sm_90. It needs no GPU."""

import io
import re

from cuda.core import Program, ProgramOptions

from vecgpu.api.checking import kernel_engine_of, maker_for
from vecgpu.kernel.backend.source import generate

ENVS = "CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake-v1", "mpe/simple_spread_v4"
# The back end's own, and the flushing of denormals that CuPy adds.
OPTIONS = ProgramOptions(arch="sm_90", std="c++17", fma=False, ftz=True, ptxas_options="-v")


def main():
    for env in ENVS:
        program = kernel_engine_of(maker_for(env)(env, 1, "kernel")).recompiler.kernel.program
        for precision in ("float64", "float32"):
            text, log = generate(program, precision, cuda=True).text, io.StringIO()
            Program(text, "c++", OPTIONS).compile("cubin", logs=log)
            step = log.getvalue().partition("properties for vg_step\n")[2]
            stack, spilled, registers = re.search(
                r"(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) reg", step, re.S
            ).groups()
            print(
                f"{env:<22}{precision:<9}{registers:>4} registers, {spilled} bytes spilled, "
                f"{stack} of stack"
            )


if __name__ == "__main__":
    main()
