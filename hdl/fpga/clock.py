"""PLLs that make the design's clock from the board's oscillator."""

from fractions import Fraction

from amaranth.hdl import Instance, Signal, Value


class Ecp5Pll:
    """Keeps the limits of Lattice's data sheet (FPGA-DS-02012): 10 MHz or more at the phase
    detector, and 400 to 800 MHz at the oscillator.

    The primary output only closes the loop, and the design's clock is the secondary one. That
    clock can then be any whole fraction of the oscillator's, however it relates to the input.
    """

    def __init__(self, input_mhz: int, clock_mhz: int) -> None:
        self._input_mhz, self._clock_mhz = input_mhz, clock_mhz
        choices = [
            (reference, int(feedback), output)
            for reference in range(1, input_mhz // 10 + 1)
            for output in sorted(range(1, 129), key=lambda each: abs(each * clock_mhz - 600))
            if 400 <= clock_mhz * output <= 800
            and (feedback := Fraction(clock_mhz * output * reference, input_mhz)).denominator == 1
        ]
        self.is_feasible = bool(choices)
        self.reference, self.feedback, self.output = choices[0] if choices else (0, 0, 0)

    def instances(self, source: Value, clock: Value, locked: Value) -> list[Instance]:
        feedback = Signal()
        pll = Instance(
            "EHXPLLL",
            a_FREQUENCY_PIN_CLKI=str(self._input_mhz),
            a_FREQUENCY_PIN_CLKOP=str(self._input_mhz / self.reference),
            a_FREQUENCY_PIN_CLKOS=str(self._clock_mhz),
            # The analogue settings are those that `ecppll` writes for every frequency.
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            a_MFG_ENABLE_FILTEROPAMP="1",
            a_MFG_GMCREF_SEL="2",
            p_CLKI_DIV=self.reference,
            p_CLKFB_DIV=1,
            p_CLKOP_DIV=self.feedback,
            p_CLKOP_CPHASE=self.feedback - 1,
            p_CLKOP_ENABLE="ENABLED",
            p_CLKOS_DIV=self.output,
            p_CLKOS_CPHASE=self.output - 1,
            p_CLKOS_ENABLE="ENABLED",
            p_FEEDBK_PATH="CLKOP",
            i_RST=0,
            i_STDBY=0,
            i_CLKI=source,
            i_CLKFB=feedback,
            o_CLKOP=feedback,
            o_CLKOS=clock,
            o_LOCK=locked,
        )
        return [pll]


class Series7Pll:
    """Keeps the limits of the slowest Artix-7 (Xilinx DS181): 19 MHz or more at the phase
    detector, and 800 to 1,600 MHz at the oscillator."""

    def __init__(self, input_mhz: int, clock_mhz: int) -> None:
        self._input_mhz = input_mhz
        choices = [
            (reference, feedback, int(oscillator_mhz / clock_mhz))
            for reference in range(1, input_mhz // 19 + 1)
            for feedback in range(64, 1, -1)
            if 800 <= (oscillator_mhz := Fraction(input_mhz * feedback, reference)) <= 1600
            and oscillator_mhz % clock_mhz == 0
            and oscillator_mhz / clock_mhz <= 128
        ]
        self.is_feasible = bool(choices)
        self.reference, self.feedback, self.output = choices[0] if choices else (0, 0, 0)

    def instances(self, source: Value, clock: Value, locked: Value) -> list[Instance]:
        feedback, unbuffered = Signal(), Signal()
        pll = Instance(
            "PLLE2_BASE",
            p_CLKIN1_PERIOD=1000 / self._input_mhz,
            p_DIVCLK_DIVIDE=self.reference,
            p_CLKFBOUT_MULT=self.feedback,
            p_CLKOUT0_DIVIDE=self.output,
            i_RST=0,
            i_PWRDWN=0,
            i_CLKIN1=source,
            i_CLKFBIN=feedback,
            o_CLKFBOUT=feedback,
            o_CLKOUT0=unbuffered,
            o_LOCKED=locked,
        )
        return [pll, Instance("BUFG", i_I=unbuffered, o_O=clock)]


PLLS: dict[str, type[Ecp5Pll | Series7Pll]] = {"ecp5": Ecp5Pll, "series7": Series7Pll}
