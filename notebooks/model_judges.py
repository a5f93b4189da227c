# Databricks notebook source
# MAGIC %md
# MAGIC # Which model judges prefer the answer that they see first?
# MAGIC
# MAGIC Each judge compares answers A and B to a question twice, once in each order. A judge without position bias
# MAGIC votes for A equally often in both. The votes here are simulated: replace `votes` with your own table.

# COMMAND ----------

import numpy as np
import pandas as pd

from hcf_spark import EvaluatorBias

dbutils.widgets.text("output", "", "Schema or directory to keep the results in")

# COMMAND ----------

# MAGIC %md
# MAGIC ## The votes
# MAGIC
# MAGIC One row per judge, question and order. `vote` refers to the answers, not to their positions. `small` and
# MAGIC `medium` prefer the first answer, and `verbose` the second.

# COMMAND ----------

position_bias = pd.Series({"small": 1.0, "medium": 0.4, "large": 0.0, "reasoning": 0.0, "verbose": -0.5})
rng, question_count = np.random.default_rng(0), 600
votes = pd.MultiIndex.from_product(
    [position_bias.index, range(question_count), [True, False]], names=["judge", "question", "a_is_first"]
).to_frame(index=False)
advantage = rng.normal(0, 1.5, question_count)[votes.question]
preference = rng.normal(advantage + votes.judge.map(position_bias) * (votes.a_is_first - 0.5), 0.7)
votes["vote"] = np.select([preference > 0.3, preference < -0.3], ["A>B", "B>A"], "A=B")
display(votes.head(10))

# COMMAND ----------

# MAGIC %md
# MAGIC ## The audit
# MAGIC
# MAGIC The paired design is detected, so each question is compared with itself. `margin` is the bias that you
# MAGIC consider negligible: here, five points of A's win rate.

# COMMAND ----------

audit = EvaluatorBias(
    evaluator_col="judge",
    item_col="question",
    rating_col="vote",
    rating_labels={"A>B": 1, "A=B": 0.5, "B>A": 0},
    treatment_col="a_is_first",
    margin=0.05,
).fit(votes)
print(audit.summary)

# COMMAND ----------

# MAGIC %md
# MAGIC `theta` is the win rate that an answer gains by coming first. A judge is `cleared` if their bias is shown to be
# MAGIC within the margin. For an `inconclusive` one, `ratings_needed` is the number of further votes to collect.

# COMMAND ----------

display(audit.to_pandas()[["evaluator", "theta", "ci_low", "ci_high", "conclusion", "ratings_needed"]])

# COMMAND ----------

if output := dbutils.widgets.get("output"):
    audit.write(output)
audit.release()
