"""Samples, and the table and JSON that they become."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Measure:
    """With a baseline, `target` bounds the ratio of the medians; without, the median itself."""

    target: float | None
    unit: str = "ms"
    ours: list = field(default_factory=list)
    baseline: list = field(default_factory=list)

    @property
    def figure(self):
        return median(self.ours) / median(self.baseline) if self.baseline else median(self.ours)

    @property
    def met(self):
        return None if self.target is None else self.figure <= self.target


class Results(dict):
    def add(self, base, name, target, ours, baseline=None, unit="ms"):
        """Times come in seconds."""
        measure, scale = self.setdefault((base, name), Measure(target, unit)), 1000 if unit == "ms" else 1
        measure.ours.append(ours * scale)
        measure.baseline += [] if baseline is None else [baseline * scale]

    def to_json(self):
        return [
            {"base": base, "measure": name, **vars(measure), "figure": measure.figure, "met": measure.met}
            for (base, name), measure in self.items()
        ]

    def table(self):
        def spread(samples, unit):
            digits = 1 if samples and median(samples) < 100 else 0
            low, middle, high = (f"{pick(samples or [0]):.{digits}f}" for pick in (min, median, max))
            return "" if not samples else f"{middle} {unit}" + (f" ({low}-{high})" if len(samples) > 1 else "")

        lines = ["| Base | Measure | Server | Baseline | Ratio | Target | Met |", "|---" * 7 + "|"]
        for (base, name), m in self.items():
            ratio, met = f"{m.figure:.2f}" if m.baseline else "", {None: "", True: "yes", False: "NO"}[m.met]
            cells = (base, name, spread(m.ours, m.unit), spread(m.baseline, m.unit), ratio, m.target or "", met)
            lines.append(f"| {' | '.join(map(str, cells))} |")
        return "\n".join(lines)
