"""nq from Python. Each function takes its command's flags as keywords, and returns the result.

    from nq import api

    result = api.run("runs/own", gin_file="recipes/own_data.gin", train="a.csv", test="b.csv")
    print(result.scores["exact-match"])

Bad input and bad settings raise NqError. See docs/python.md.
"""

from nq.answers.outputs import TextAnswer
from nq.api._answering import ask, ask_all, predict
from nq.api._exporting import export
from nq.api._results import PredictResult, RecordsResult, RunResult, Scores, TrainResult
from nq.api._scoring import evaluate, report
from nq.api._training import create_tfrecords, run, train
from nq.asking.reply import Reply
from nq.devices.connection import DeviceRequest
from nq.system.errors import NqError

__all__ = [
    "DeviceRequest",
    "NqError",
    "PredictResult",
    "RecordsResult",
    "Reply",
    "RunResult",
    "Scores",
    "TextAnswer",
    "TrainResult",
    "ask",
    "ask_all",
    "create_tfrecords",
    "evaluate",
    "export",
    "predict",
    "report",
    "run",
    "train",
]
