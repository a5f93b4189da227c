# spark-submit jobs/audit.py --config conf/example.yaml
# Every setting is in docs/settings.md. Paths are relative to the working folder.

# Made up by: hcf-spark simulate marketplace --ratings 24000 --evaluators 300 --items 300 --effect -1 --format csv
ratings: conf/example.csv
output: out/audit

evaluator_col: evaluator
item_col: item
rating_col: rating
treatment_col: treated

method: calibrated
fdr: 0.10
seed: 0
