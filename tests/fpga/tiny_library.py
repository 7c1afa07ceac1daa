"""A cell library whose delays can be added up by hand.

A cell's output rises after `delay_ps`, 3 ps for each fF of load, and a tenth of the input's
transition time. It falls 2 ps sooner. Its transition takes 10 ps, and 5 ps for each fF.
"""

GATES = {  # area in µm², function, sense, delay_ps, an input's load in fF
    "INV": (1, "!A", "negative_unate", 10, 1),
    "BUF": (2, "A", "positive_unate", 20, 1),
    "NAND": (3, "(A B)'", "negative_unate", 15, 1),
    "XOR": (5, "(A&!B) | (!A&B)", "non_unate", 30, 2),
}
CELLS = (*GATES, "DFF")
DFF_UM2, CLOCK_TO_Q_PS, SETUP_PS = 20, 50, {"rise": 7, "fall": 8}  # its D has a load of 1 fF
_TRANSITIONS_PS, _LOADS_FF = (0, 100), (0, 4, 10)


def liberty(cells=CELLS, *, ps=1, ff=1, load_first=False, state="IQ"):
    """The library's units are `ps` picoseconds and `ff` femtofarads, each 1 or 1000."""

    def numbers(values, unit):
        return '"' + ", ".join(f"{value / unit:g}" for value in values) + '"'

    def table(kind, time_ps):
        rows = [[time_ps(slew, load) for load in _LOADS_FF] for slew in _TRANSITIONS_PS]
        rows = zip(*rows, strict=True) if load_first else rows
        values = ", \\\n".join(numbers(row, ps) for row in rows)
        return f"{kind} (delay) {{ values ({values}); }}\n"

    def tables(delay_ps):
        return (
            table("cell_rise", lambda slew, load: delay_ps + 3 * load + slew / 10)
            + table("cell_fall", lambda slew, load: delay_ps - 2 + 3 * load + slew / 10)
            + table("rise_transition", lambda slew, load: 10 + 5 * load)
            + table("fall_transition", lambda slew, load: 10 + 5 * load)
        )

    def gate(name, area, function, sense, delay_ps, load_ff):
        inputs = [pin for pin in "AB" if pin in function]
        return f"""cell ("{name}") {{ area : {area};
            pin ({", ".join(inputs)}) {{ direction : input; capacitance : {load_ff / ff}; }}
            pin (Z) {{ direction : output; function : "{function}";
              internal_power () {{ when : "}}"; rise_power (scalar) {{ values ("1"); }} }}
              timing () {{ related_pin : "{" ".join(inputs)}"; timing_sense : {sense};
                {tables(delay_ps)} }} }} }}\n"""

    setups = "".join(
        f"{edge}_constraint (scalar) {{ values ({numbers([time], ps)}); }}\n"
        for edge, time in SETUP_PS.items()
    )
    texts = {name: gate(name, *facts) for name, facts in GATES.items()}
    texts["DFF"] = f"""cell (DFF) {{ area : {DFF_UM2};
        ff (IQ, IQN) {{ clocked_on : "CK"; next_state : "DI"; }}
        pin (CK) {{ direction : input; capacitance : {1 / ff}; }}
        pin (DI) {{ direction : input; capacitance : {1 / ff};
          timing () {{ related_pin : CK; timing_type : setup_rising; {setups} }} }}
        pin (Q) {{ direction : output; function : "{state}";
          timing () {{ related_pin : CK; timing_type : rising_edge;
            {tables(CLOCK_TO_Q_PS)} }} }} }}\n"""
    axes = [
        ("input_net_transition", numbers(_TRANSITIONS_PS, ps)),
        ("total_output_net_capacitance", numbers(_LOADS_FF, ff)),
    ]
    template = "".join(
        f"variable_{n} : {variable}; index_{n} ({index});\n"
        for n, (variable, index) in enumerate(axes[::-1] if load_first else axes, 1)
    )
    return f"""/* Written for the tests {{ */
        library (tiny) {{
          time_unit : "1{"p" if ps == 1 else "n"}s";
          capacitive_load_unit (1, {"f" if ff == 1 else "p"}f);
          lu_table_template (delay) {{ {template} }}
          {"".join(texts[name] for name in cells)}
        }}\n"""
