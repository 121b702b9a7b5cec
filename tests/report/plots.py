"""Reads a chart's shapes back through its own axis labels, as a person reads them."""

import re

import pytest

SIDE = 2000
_READ = """figure => {
    const all = selector => [...figure.querySelectorAll(selector)];
    const ticks = axis => all(`text.${axis}`).map(text =>
        [Math.round(parseFloat(text.getAttribute(axis)) * 20), text.textContent]);
    return {
        paths: Object.fromEntries(
            all('.plot path').map(path => [path.getAttribute('class'), path.getAttribute('d')])),
        x_ticks: ticks('x'),
        y_ticks: ticks('y'),
        notes: all('.note').map(note => note.textContent),
        legend: all('.legend li').map(entry => entry.textContent),
    };
}"""


class Plot:
    def __init__(self, figure):
        self._figure = figure
        vars(self).update(figure.evaluate(_READ))

    def value(self, y):
        top = float(self.y_ticks[-1][1].replace("k", "e3").replace("M", "e6").rstrip("%"))
        return top * (1 - int(y) / SIDE)

    def read(self, y):
        return pytest.approx(self.value(y), abs=self.value(SIDE - 1))

    def boxes(self, kind):
        """Each as left, right, low, high."""
        found = re.findall(r"M(\d+),(\d+)H(\d+)V(\d+)H", self.paths[kind])
        return [(int(a), int(b), self.read(low), self.read(high)) for a, high, b, low in found]

    def points(self, kind):
        return [(int(x), self.read(y)) for x, y in re.findall(r"(\d+),(\d+)", self.paths[kind])]

    def heights(self, kind):
        return [height for _, height in self.points(kind)]

    def steps(self):
        """The value of each step of the line."""
        return [self.value(y) for y in re.findall(r"[,V](\d+)H", self.paths.get("final", ""))]

    def tooltip(self, *keys, at=None):
        """What it says after these keys, or with the pointer at this share of its width."""
        if at is not None:
            picture = self._figure.locator(".plot > svg")
            picture.hover(position={"x": at * picture.bounding_box()["width"], "y": 20})
        for key in keys:
            self._figure.locator(".plot").press(key)
        return self._figure.locator(".tooltip p").all_inner_texts()
