# Databricks notebook source
# MAGIC %md
# MAGIC # Quick start: who is biased, once taste is allowed for?
# MAGIC
# MAGIC This notebook audits simulated ratings whose bias is known, so that you can see how close the audit comes.
# MAGIC Install the hcf-spark wheel on the compute first, without its `local` extra: see `docs/clusters.md`.

# COMMAND ----------

from hcf_spark import EvaluatorBias, read_audit
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.simulate.score import score

dbutils.widgets.text("output", "", "Schema or directory to keep the results in")
dbutils.widgets.text("scratch", "", "Private volume or directory for temporary tables")
dbutils.widgets.text("rank", "", "Dimensions of taste (blank: chosen from the data)")
output = dbutils.widgets.get("output")

# COMMAND ----------

# MAGIC %md
# MAGIC ## The ratings
# MAGIC
# MAGIC One row says who rated what, how, and whether the item has the trait. A tenth of these evaluators mark
# MAGIC treated items down. Treated items also differ in quality and style, which misleads a plain comparison.

# COMMAND ----------

world = Marketplace(ratings=60_000, evaluators=400, items=600).world()
ratings = spark.createDataFrame(world.ratings)
display(ratings.limit(10))

# COMMAND ----------

# MAGIC %md
# MAGIC ## The audit
# MAGIC
# MAGIC For your own data, pass `spark.table("...")` and name its columns.

# COMMAND ----------

audit = EvaluatorBias(
    evaluator_col="evaluator",
    item_col="item",
    rating_col="rating",
    treatment_col="treated",
    rank=dbutils.widgets.get("rank") or None,
    scratch=dbutils.widgets.get("scratch") or None,
).fit(ratings)
print(audit.summary)

# COMMAND ----------

# MAGIC %md
# MAGIC `theta` is the bias in stars. A negative one means that the evaluator rates treated items lower.

# COMMAND ----------

flags = audit.effects.where("flagged").orderBy("shrunk_theta")
display(flags.select("evaluator", "n", "theta", "ci_low", "ci_high", "q_value", "naive_theta"))
display(audit.figure("naive_vs_adjusted"))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Against the truth

# COMMAND ----------

effects = audit.to_pandas()
scores = {"audit": score(effects, world.truth), "plain comparison": score(effects, world.truth, naive=True)}
for name, result in scores.items():
    print(
        f"{name}: {result.flags} flags, {result.fdp:.0%} of them false; {result.power:.0%} of the biased found"
    )

# COMMAND ----------

# MAGIC %md
# MAGIC ## Keep the results
# MAGIC
# MAGIC `write` adds the run to the Delta tables `effects` and `runs`. `release` drops its temporary table.

# COMMAND ----------

if output:
    audit.write(output)
    display(read_audit(output).effects.groupBy("status").count())
audit.release()
