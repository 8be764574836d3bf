"""Each evaluator examines a predictor in one way. `suite.EVALUATORS` lists them."""
