# The film-critic study of the paper's section 4, for notebooks/film_critics.py.

# The columns of the reviews, here as MovieLens is often saved. The film table shares `item`.
evaluator: user
item: film
rating: rating
# The study makes this column from the directors' first names.
treatment: female_director

# The paper's sample rules.
min_treated: 30
min_item_ratings: 7
rescale: true

# Algorithm 1 with its published defaults: the rank validated among 10, 25, 50, 100 and 200, a penalty
# of 0.01, 10 folds of critics, and a forest and a logistic regression cross-fitted over 5 folds.
# Its flags are not calibrated: change this to `calibrated` before you name anyone.
method: paper
fdr: 0.10
