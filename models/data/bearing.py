"""A rolling bearing's geometry, and its characteristic fault frequencies."""

import math
from dataclasses import dataclass

from models.errors import InputError


@dataclass(frozen=True)
class Bearing:
    """A bearing with a stationary outer race and a rotating inner race.

    The two diameters may be in any unit, as long as it is the same. The angle is in degrees.
    """

    balls: int
    ball_diameter: float
    pitch_diameter: float
    contact_angle: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.ball_diameter < self.pitch_diameter < math.inf:
            raise InputError("a bearing needs a ball diameter above 0 and below its pitch diameter")
        if self.ball_diameter < self.pitch_diameter / 1000:
            raise InputError(
                "the balls are too small for that pitch diameter; give both in one unit"
            )
        if self.balls < 3:
            raise InputError(f"a bearing needs at least 3 balls, not {self.balls}")
        most = int(math.pi / math.asin(self.ball_diameter / self.pitch_diameter))
        if self.balls > most:
            raise InputError(
                f"{self.balls} balls do not fit: that pitch circle has room for {most}. Give both "
                "diameters in one unit, and the balls of one row"
            )
        if not 0 <= self.contact_angle <= 90:
            raise InputError(f"the contact angle must be 0 to 90 degrees, not {self.contact_angle}")

    def frequencies(self, rpm: float) -> dict[str, float]:
        """The fault frequencies in Hz, for a shaft speed in rpm.

        BPFO and BPFI are the ball pass frequencies of the outer and inner race, BSF is the ball
        spin frequency, and FTF is the frequency of the cage (fundamental train frequency).
        """
        shaft = rpm / 60
        size = self.ball_diameter / self.pitch_diameter
        ratio = size * math.cos(math.radians(self.contact_angle))
        return {
            "BPFO": self.balls * shaft / 2 * (1 - ratio),
            "BPFI": self.balls * shaft / 2 * (1 + ratio),
            "BSF": shaft / (2 * size) * (1 - ratio**2),
            "FTF": shaft / 2 * (1 - ratio),
        }
