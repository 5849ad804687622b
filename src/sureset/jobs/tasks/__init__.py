"""Each task's columns and summary."""

TASKS = {
    "classification": "classification.Classification",
    "regression": "regression.Regression",
    "joint": "joint.Joint",
    "multilabel": "multilabel.Multilabel",
    "answers": "answers.Answers",
}
"""Each task's name, and its class, which is imported only when it is needed."""
