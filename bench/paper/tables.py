"""Results as Markdown, between the markers of the docs page."""

import re

import pandas as pd

from paper.methods import METHODS, OURS, PEERS, UNCORRECTED

SMALLEST_LOSS = 0.01
NOT_RANKED = {"simulation": ["kBET", "Silhouette"], "jurkat": ["kBET"]}
"""Batches of different cell types raise these most when the types are wrongly merged."""


def markdown(table):
    lines = [table.columns, ["---"] + ["--:"] * (table.shape[1] - 1), *table.to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def experiment_table(name, rows):
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(list(rows))
    text = table.map(("{:.2f}" if name == "time" else "{:z.3f}").format).where(table.notna(), "-")
    if name == "time":
        text.loc[f"Fastest peer / {OURS}"] = (table.loc[PEERS].min() / table.loc[OURS]).map("{:.1f}x".format)
    return markdown(text.rename_axis("Method").reset_index())


def losses_table(results):
    """Each score on which another method, or no correction at all, leads the default flavor."""
    found = []
    for name, rows in results.items():
        table = pd.DataFrame.from_dict(rows, orient="index").drop(columns=NOT_RANKED.get(name, []))
        for score, values in table.items():
            sign = -1 if name == "time" or score.endswith("error") else 1
            rivals = values.reindex([method for method in METHODS if (name, method) != ("pseudo-batches", UNCORRECTED)])
            ahead = (sign * (rivals - values[OURS])).loc[lambda lead: lead > SMALLEST_LOSS].sort_values(ascending=False)
            if len(ahead):
                found.append([name, score, ", ".join(f"{rival} by {lead:.3f}" for rival, lead in ahead.items())])
    return markdown(pd.DataFrame(found, columns=["Experiment", "Score", "Ahead"])).replace("--:", "---")


def rewrite(page, sections):
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        start, end = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.DOTALL).span(1)
        text = f"{text[:start]}{content}\n{text[end:]}"
    page.write_text(text, encoding="utf-8")
