"""Every released name that has changed, and what it is today.

A key is `module`, `module:name` or `module:Class.member`. The names in a moved module follow it,
unless they have a row of their own. When code moves again, change the value and keep the key.
"""


def _modules(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}.{name}": f"{new}.{name}" for name in names.split()}


def _names(old: str, new: str, names: str) -> dict[str, str]:
    return {f"{old}:{name}": f"{new}:{name}" for name in names.split()}


MOVED = {
    # system
    "nq.errors": "nq.system.errors",
    "nq.errors:Fault": "nq.system.errors:MachineError",
    "nq.system.files:content_fingerprint": "nq.system.checksums:content_fingerprint",
    "nq.system.workers:call_apart": "nq.system.workers:call_in_subprocess",
    # data
    **_modules("nq.data", "nq.data.readers", "containers formats hugging_face parquet"),
    **_modules("nq.data", "nq.data.readers", "reading squad"),
    **_modules("nq.data", "nq.data.documents", "document saved_page"),
    "nq.data.document:CANDIDATE_TAGS": "nq.data.words:CANDIDATE_TAGS",
    "nq.data.document:WORD": "nq.data.words:WORD",
    **_modules("nq.data", "nq.data.windowing", "markup pieces segment tokenizers windows"),
    "nq.data.markup:TAG": "nq.data.words:TAG",
    "nq.data.windows:Page": "nq.data.windowing.windows:TokenizedPage",
    "nq.data.windowing:Windowing": "nq.data.windowing.windowing:Windowing",
    **_modules("nq.data", "nq.data.records", "augment labels manifest mined page_records"),
    **_modules("nq.data", "nq.data.records", "sampling viewer"),
    "nq.data.page_records:Record": "nq._compat.adapters:Record",
    "nq.data.records.page_records:TrainingRecord.order": (
        "nq.data.records.page_records:TrainingRecord.shuffle_key"
    ),
    "nq.data.records.page_records:TrainingRecord.luck": (
        "nq.data.records.page_records:TrainingRecord.sample_key"
    ),
    "nq.data.records:WINDOWS_A_SHARD": "nq.data.records.writer:WINDOWS_PER_SHARD",
    "nq.data.records:write_records": "nq.data.records.writer:write_records",
    "nq.data.spill": "nq.data.records.shuffle",
    "nq.data.spill:Spill": "nq.data.records.shuffle:DiskShuffle",
    "nq.data.spill:open_spill": "nq.data.records.shuffle:open_shuffle",
    # answers
    **_modules("nq.answers", "nq.answers.scoring", "evaluation gold intervals predictions"),
    "nq.answers.submission": "nq.answers.scoring.submission",
    **_names(
        "nq.answers.scoring",
        "nq.answers.scoring.metrics",
        "Gold Label Metric Outcomes PRECISION_TARGETS Prediction curve f1 has_long has_short judge"
        " judge_answers nq_eval_figures",
    ),
    "nq.answers.scoring:Judged": "nq.answers.scoring.metrics:AnswerOutcomes",
    "nq.answers.scoring:Place": "nq.answers.scoring.metrics:AnswerSpan",
    # modeling
    "nq.modeling.model:QuestionAnswerer": "nq.modeling.model:QAModel",
    "nq.modeling.transformer:SeededBlock": "nq.modeling.transformer:Block",
    "nq.modeling.uncompiled:add_and_normalize": "nq.modeling.operations:add_and_normalize",
    # devices and training
    **_modules("nq.training", "nq.devices", "offline_compiler tpu tpu_compiler"),
    "nq.training.devices": "nq.devices.connection",
    "nq.training.settings:Hardware": "nq.devices.hardware:Hardware",
    "nq.training.loop:Judge": "nq.training.loop:DevEvaluator",
    "nq.training.batch_plan:WINDOWS_A_PACKED_ROW": "nq.training.batch_plan:WINDOWS_PER_PACKED_ROW",
    "nq.training.batch_plan:BatchPlan.windows_a_pass": (
        "nq.training.batch_plan:BatchPlan.windows_per_pass"
    ),
    # recipes and stages
    "nq.recipe": "nq.recipes.recipe",
    "nq.stages": "nq.pipeline.run",
    **_names("nq.stages", "nq.recipes.loading", "DEFAULT_RECIPE P load read_settings"),
    "nq.stages:Ensemble": "nq.recipes.ensemble:Ensemble",
    "nq.stages:Stage": "nq.pipeline.stages.base:Stage",
    "nq.stages:Train": "nq.pipeline.stages.train:Train",
    "nq.stages:Pretrained": "nq.pipeline.stages.pretrained:Pretrained",
    "nq.stages:Mine": "nq.pipeline.stages.mine:Mine",
    "nq.stages:Combine": "nq.pipeline.stages.combine:Combine",
    # inference
    "nq.training.forward": "nq.inference.forward",
    **_modules("nq.pipeline", "nq.inference", "journal model_folder predicting"),
    **_names(
        "nq.pipeline.model_folder",
        "nq.inference.model_writing",
        "copy_model_folder write_model_folder write_vocabulary",
    ),
    "nq.pipeline.collector": "nq.inference.cascade",
    "nq.pipeline.reader": "nq.inference.predictor",
    "nq.pipeline.reader:Reader": "nq.inference.predictor:Predictor",
    "nq.pipeline.reader:WindowedPage": "nq.inference._page_work:WindowedPage",
    # pipeline
    "nq.pipeline.answerer:Page": "nq.pipeline.answerer:DocumentOrPath",
    "nq.pipeline.running": "nq.pipeline.runner",
    "nq.pipeline.running:RunInputs": "nq.pipeline.context:RunInputs",
    "nq.pipeline.spending": "nq.pipeline.costs",
    "nq.pipeline.spending:Spent": "nq.pipeline.costs:StageCost",
    "nq.pipeline.spending:Predicted": "nq.pipeline.costs:PredictionSummary",
    "nq.pipeline.combining": "nq.pipeline.stages.combine",
    "nq.pipeline.mining": "nq.pipeline.stages.mine",
    "nq.pipeline.mining:PAGES_A_SHARD": "nq.pipeline.stages.mine:PAGES_PER_SHARD",
    "nq.pipeline.public_weights": "nq.pipeline.zero_shot",
    **_names("nq.pipeline.public_weights", "nq.pipeline.stages.pretrained", "is_stored store"),
    **_modules("nq.pipeline", "nq.pipeline.training", "budget making_records"),
    "nq.pipeline.training_job": "nq.pipeline.training.job",
    "nq.pipeline.training:train": "nq.pipeline.training.making_model:train",
    "nq.pipeline.training:refresh": "nq.pipeline.training.refreshing:refresh",
    **_modules("nq.pipeline", "nq.pipeline.estimates", "preflight programs"),
    "nq.pipeline.preflight:WINDOWS_AN_EPOCH": "nq.pipeline.estimates.preflight:WINDOWS_PER_EPOCH",
    # experiments and exporting
    "nq.pipeline.run_apart": "nq.experiments.subprocess_run",
    "nq.pipeline.run_apart:run_apart": "nq.experiments.subprocess_run:run_in_subprocess",
    "nq.sweeps": "nq.experiments.sweeps",
    "nq.sweeps.space": "nq.recipes.search_space",
    **_modules("nq.sweeps", "nq.experiments.sweeps", "summary trials"),
    "nq.comparing": "nq.experiments.comparisons",
    **_modules("nq.comparing", "nq.experiments.comparisons", "entries plot tables"),
    "nq.exporting.graph_pieces:Page": "nq.exporting.graph_pieces:GraphPage",
}
