"""Makes up five hospitals' tables, each saved in its own way, and some new patients."""

from pathlib import Path

import numpy as np
import pandas as pd

RISKS = {"cardiology": 0.5, "surgery": 0.0, "oncology": 0.9, "maternity": -1.2}
random = np.random.default_rng(0)


def patients(site, count, age):
    t = pd.DataFrame({"patient_id": [f"{site}{number:04d}" for number in range(count)]})
    t["admitted"] = np.datetime64("2024-01-01") + random.integers(366, size=count)
    t["age"] = random.normal(age, 13, count).round()
    t["ward"] = random.choice(list(RISKS), count)
    t["smoker"] = random.choice(["Yes", "No"], count, p=[0.25, 0.75])
    t["sodium"] = random.normal(139, 3.5, count).round(1)
    risk = 0.04 * t.age + t.ward.map(RISKS) + 0.7 * (t.smoker == "Yes") - 0.2 * (t.sodium - 139)
    t["readmitted"] = np.where(risk + random.logistic(size=count) > 3.6, "yes", "no")
    t.loc[random.random(count) < 0.06, "sodium"] = None
    return t


def write(folder):
    sites = folder / "sites"
    sites.mkdir(exist_ok=True)
    patients("C", 900, 62).to_csv(sites / "central.csv", index=False)
    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    patients("E", 400, 58).to_csv(sites / "east.csv", index=False, **german)
    patients("H", 150, 70).iloc[:, ::-1].to_csv(sites / "harbour.tsv", sep="\t", index=False)
    patients("N", 250, 55).rename(columns=str.title).to_csv(sites / "north.csv.gz", index=False)
    patients("W", 600, 64).to_parquet(sites / "west.parquet")
    new = patients("L", 20, 60).drop(columns="readmitted")
    new.to_csv(folder / "new_patients.csv", index=False)


if __name__ == "__main__":
    write(Path())
