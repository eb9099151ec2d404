"""The speeds of a treatment machine, which a plan does not hold."""

import json
import math
import re
from dataclasses import asdict, dataclass, field

from riskfit.errors import InputError


def energy_name(megavolts: float, fluence_mode: str = "") -> str:
    """6X for the standard beam; 6FFF or 6SRS for another fluence mode."""
    return f"{megavolts:g}{re.sub(r'[^A-Z0-9]', '', fluence_mode.upper()) or 'X'}"


def _typed_energy(text: str) -> str:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:MV|X)?(.*)", text.strip().upper())
    if not parts:
        raise InputError(f"{text!r} is not a beam energy. Write it as in the energy column: 6X or 10FFF.")
    return energy_name(float(parts[1]), parts[2])


def _positive(value: float, what: str) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"The {what} must be a number above 0, not {value:g}.")
    return float(value)


@dataclass
class MachineProfile:
    """Top gantry speed in degrees per second, and top dose rates in MU/min by energy, as in {"6X": 600}."""

    gantry_speed: float | None = None
    dose_rates: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.gantry_speed is not None:
            self.gantry_speed = _positive(self.gantry_speed, "gantry speed")
        rates = {_typed_energy(name): _positive(rate, "dose rate") for name, rate in self.dose_rates.items()}
        if len(rates) < len(self.dose_rates):
            raise InputError(f"The dose rates {', '.join(self.dose_rates)} name an energy twice. Keep one.")
        self.dose_rates = rates

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "MachineProfile":
        try:
            return cls(**json.loads(text))
        except (json.JSONDecodeError, TypeError, AttributeError):
            example = cls(6, {"6X": 600}).to_json()
            raise InputError(f"The machine profile can't be read. It should look like {example}.") from None
