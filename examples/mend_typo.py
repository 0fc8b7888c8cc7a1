"""Find the one wrong cell among columns that go together, and mend it."""

import numpy as np
import polars as pl

import polars_outliers as po

# Made-up boxes, in centimetres and kilograms. Each kind has its own density.
rng = np.random.default_rng(0)
kind = rng.choice(["books", "pillows"], 400)
sides = rng.lognormal(0, 0.4, (400, 1)) * [40, 30, 20] * rng.lognormal(0, 0.03, (400, 3))
weight = sides.prod(axis=1) * np.where(kind == "books", 7e-4, 5e-5) * rng.lognormal(0, 0.03, 400)
columns = ["length", "width", "height", "weight"]
boxes = pl.DataFrame(np.column_stack([sides, weight]).round(2), columns).with_columns(kind=kind)

right = boxes[17, "width"]
boxes[17, "width"] = right + 20  # One wrong digit, and still an ordinary width.
flagged = po.flag(boxes, columns, by="kind", rule=po.IQR(log=True))
print("Fences for each column find it:", flagged[17, "width_outlier"])

model = po.fit(boxes, columns, by="kind", rule=po.MCD(cutoff=4, log=True))
print(model.outliers(boxes))
mended = model.clean(boxes, action="expected")
print(f"{boxes[17, 'width']:.2f} becomes {mended[17, 'width']:.2f}. It was {right:.2f}.")
