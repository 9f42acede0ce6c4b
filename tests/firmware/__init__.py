"""An exported student, compiled for this machine or for an emulated Cortex-M4."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples/firmware.c"
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
CORTEX_M4 = ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "--specs=nano.specs")


def compile_here(source, *flags, firmware=EXAMPLE):
    """The example firmware, as a function from [channel, sample] to [epoch, stage]."""
    program = source.with_suffix("")
    files = firmware, HERE / "pipes.c", source
    subprocess.run(
        ["gcc", *STRICT, "-O2", *flags, "-I", source.parent, *files, "-lm", "-o", program],
        check=True,
    )

    def stage(samples):
        given = np.ascontiguousarray(samples.T, np.float32).tobytes()
        answer = subprocess.run([program], input=given, stdout=subprocess.PIPE, check=True).stdout
        return np.frombuffer(answer, np.float32).reshape(-1, 5)

    return stage


class Emulated(NamedTuple):
    self_test_failures: int
    instructions: int
    stack: int
    state: int
    #: Of the whole image: the student, its self-test, what it uses of libm, and the harness.
    flash: int
    ram: int


def emulate(source):
    image = source.with_suffix(".elf")
    sections = "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
    linking = "-nostartfiles", "-T", HERE / "cortex_m4.ld", "-lm", "-o", image
    harness = source.with_name("harness.c")
    text = (HERE / "cortex_m4.c").read_text()
    harness.write_text(text.replace("student", source.stem).replace("STUDENT", source.stem.upper()))
    files = "-I", source.parent, harness, source
    subprocess.run(
        ["arm-none-eabi-gcc", "-std=c99", "-O2", *CORTEX_M4, *sections, *files, *linking],
        check=True,
    )
    sizes = subprocess.check_output(["arm-none-eabi-size", image], text=True).splitlines()[1]
    text, data, zeroed = map(int, sizes.split()[:3])
    board = "-M", "mps2-an386", "-icount", "shift=0", "-display", "none", "-nic", "none"
    printed = subprocess.run(
        ["qemu-system-arm", *board, "-semihosting", "-kernel", image],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    failures, instructions, stack, state = map(
        int, filter(str.isdigit, printed.stderr.splitlines())
    )
    return Emulated(failures, instructions, stack, state, text + data, data + zeroed + stack)
