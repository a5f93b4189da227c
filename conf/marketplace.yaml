# A whole marketplace, at the cost of little more than one MLlib fit.
# To try it, first: hcf-spark simulate marketplace --output out/marketplace
ratings: out/marketplace/ratings
output: out/audit

item_factors: project

# Most reviewers are too thin to test alone. To pool them, name a column:
# group_by: region
