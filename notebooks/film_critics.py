# Databricks notebook source
# MAGIC %md
# MAGIC # Do critics rate films directed by women differently?
# MAGIC
# MAGIC The study of section 4 of the paper, on your own reviews. It needs `hcf-spark[gender]` and two tables:
# MAGIC
# MAGIC - **reviews**: a critic, a film and a rating on each row, in the columns that the config names;
# MAGIC - **films**: the film, its `director` and its `year`.
# MAGIC
# MAGIC On Databricks, fill in the widgets. Elsewhere:
# MAGIC `python notebooks/film_critics.py --reviews REVIEWS --films FILMS --figures DIRECTORY`.

# COMMAND ----------

from argparse import ArgumentParser
from pathlib import Path

from hcf_spark.config import read_config
from hcf_spark.studies.films import study_films

dbutils = globals().get("dbutils")
if dbutils:
    defaults = {
        "reviews": "",
        "films": "",
        "config": "../conf/film_critics.yaml",
        "figures": "",
        "scratch": "",
    }
    for name, default in defaults.items():
        dbutils.widgets.text(name, default)
    arguments = {name: dbutils.widgets.get(name) for name in defaults}
else:
    parser = ArgumentParser(description="The paper's film-critic study.")
    parser.add_argument("--reviews", required=True, help="table of critic, film and rating")
    parser.add_argument("--films", required=True, help="table of film, director and year")
    parser.add_argument("--config", default=Path(__file__).parents[1] / "conf" / "film_critics.yaml")
    parser.add_argument("--figures", help="directory for Figures 2 to 4")
    arguments = vars(parser.parse_args())

# COMMAND ----------

# MAGIC %md
# MAGIC ## The sample and the estimates
# MAGIC
# MAGIC Films of 1990 to 2021 with one director are kept. The director's gender is a guess from the first
# MAGIC name, and is sometimes wrong: `study.films` shows the verdict on each film.

# COMMAND ----------

config = read_config(Path(arguments["config"])) | (
    {"scratch": arguments["scratch"]} if arguments.get("scratch") else {}
)
study = study_films(arguments["reviews"], arguments["films"], config)
print(study.tables())

# COMMAND ----------

# MAGIC %md
# MAGIC ## Figures 2 to 4
# MAGIC
# MAGIC The spread of the estimates, naive against adjusted estimates, and each critic's interval.

# COMMAND ----------

for number, figure in study.figures().items():
    if arguments["figures"]:
        Path(arguments["figures"]).mkdir(parents=True, exist_ok=True)
        figure.savefig(Path(arguments["figures"], f"figure-{number}.png"), dpi=110)
    if dbutils:
        globals()["display"](figure)

# COMMAND ----------

# MAGIC %md
# MAGIC ## What the flags mean, and what was set aside

# COMMAND ----------

print(study.audit.summary)
