"""Whatever `--model` names is opened here, with its own head, class names and preprocessing."""
