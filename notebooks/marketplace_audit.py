# Databricks notebook source
# MAGIC %md
# MAGIC # A weekly audit of a marketplace
# MAGIC
# MAGIC Do some buyers rate one kind of seller lower, and who lost by it? This notebook audits the ratings up to
# MAGIC the end of each week, keeps every run, and shows the case list and the report.
# MAGIC
# MAGIC With `ratings` blank it simulates a marketplace. Your own table needs the columns `evaluator`, `item`,
# MAGIC `rating`, `treated`, `region` and `rated_at`: for other names, change the settings below. On a schedule,
# MAGIC set `weeks` to the Sunday that has just passed.

# COMMAND ----------

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from hcf_spark import EvaluatorBias, read_audit
from hcf_spark.simulate.marketplace import Marketplace

dbutils.widgets.text("output", "", "Schema or directory for the results")
dbutils.widgets.text("ratings", "", "Table or path of the ratings (blank: simulated)")
dbutils.widgets.text("weeks", "2026-01-11, 2026-01-18", "Last day of each week to audit")
dbutils.widgets.text("scratch", "", "Private volume or directory for temporary tables")
dbutils.widgets.text("rank", "", "Dimensions of taste (blank: chosen from the data)")

# COMMAND ----------

output, ratings = dbutils.widgets.get("output"), dbutils.widgets.get("ratings")
if not output:
    raise ValueError("fill in the widget `output` with a schema that you can write to")
if not ratings:
    simulated = Marketplace(ratings=80_000, evaluators=300, items=800, region_effect=-0.3).world().ratings
    days = pd.Timestamp("2026-01-05") + pd.to_timedelta(simulated.index % 14, "D")
    ratings = spark.createDataFrame(simulated.assign(rated_at=days))

# COMMAND ----------

# MAGIC %md
# MAGIC ## One run for each week
# MAGIC
# MAGIC - `until` makes each run use all the ratings so far. Add `since` for a window that slides.
# MAGIC - `group_by` also pools the buyers of each region, including those with too few ratings to be tested.
# MAGIC - `item_factors="project"` needs one factorization instead of six, which suits a large table.
# MAGIC - A run is named after its week. Run again, it replaces itself and does not count as another analysis.

# COMMAND ----------

settings = {"group_by": "region", "item_factors": "project", "rank": dbutils.widgets.get("rank") or None}
settings["scratch"] = dbutils.widgets.get("scratch") or None
for week in dbutils.widgets.get("weeks").replace(",", " ").split():
    with EvaluatorBias(time="rated_at", until=week, period="week", **settings).fit(ratings) as weekly_audit:
        weekly_audit.write(output, run_id=week)

audit = read_audit(output)
print(audit.summary)

# COMMAND ----------

# MAGIC %md
# MAGIC ## The case list
# MAGIC
# MAGIC Act on these cases, and not on each week's flags: whoever looks every week will sooner or later flag many
# MAGIC unbiased buyers. The list allows for that. A case is cleared when later ratings show that the bias is small.

# COMMAND ----------

cases = audit.cases()
print(cases.state.value_counts())
if len(cases):
    display(cases)
    print(audit.explain(cases.evaluator[0]))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Regions

# COMMAND ----------

display(audit.group_effects.orderBy("theta"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## The report
# MAGIC
# MAGIC It also shows the items that lost most, and what changed since the week before.

# COMMAND ----------

with TemporaryDirectory() as directory:
    page = Path(directory, "audit.html")
    audit.to_html(page)
    displayHTML(page.read_text(encoding="utf-8"))
