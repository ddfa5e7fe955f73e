from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StatusRequest(_message.Message):
    __slots__ = ("protocol_version",)
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    def __init__(self, protocol_version: _Optional[int] = ...) -> None: ...

class StatusReply(_message.Message):
    __slots__ = ("state", "error", "progress", "datasets", "streams", "resident_bytes", "ring_bytes", "pid", "version", "samples_only", "index_bytes")
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    RING_BYTES_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_ONLY_FIELD_NUMBER: _ClassVar[int]
    INDEX_BYTES_FIELD_NUMBER: _ClassVar[int]
    state: str
    error: str
    progress: LoadProgress
    datasets: _containers.RepeatedCompositeFieldContainer[DatasetStatus]
    streams: _containers.RepeatedCompositeFieldContainer[StreamStatus]
    resident_bytes: int
    ring_bytes: int
    pid: int
    version: str
    samples_only: bool
    index_bytes: int
    def __init__(self, state: _Optional[str] = ..., error: _Optional[str] = ..., progress: _Optional[_Union[LoadProgress, _Mapping]] = ..., datasets: _Optional[_Iterable[_Union[DatasetStatus, _Mapping]]] = ..., streams: _Optional[_Iterable[_Union[StreamStatus, _Mapping]]] = ..., resident_bytes: _Optional[int] = ..., ring_bytes: _Optional[int] = ..., pid: _Optional[int] = ..., version: _Optional[str] = ..., samples_only: _Optional[bool] = ..., index_bytes: _Optional[int] = ...) -> None: ...

class LoadProgress(_message.Message):
    __slots__ = ("dataset", "stage", "bytes_read", "bytes_total", "samples", "work", "samples_total", "seconds")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    BYTES_READ_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    WORK_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    stage: str
    bytes_read: int
    bytes_total: int
    samples: int
    work: int
    samples_total: int
    seconds: float
    def __init__(self, dataset: _Optional[str] = ..., stage: _Optional[str] = ..., bytes_read: _Optional[int] = ..., bytes_total: _Optional[int] = ..., samples: _Optional[int] = ..., work: _Optional[int] = ..., samples_total: _Optional[int] = ..., seconds: _Optional[float] = ...) -> None: ...

class DatasetStatus(_message.Message):
    __slots__ = ("name", "num_samples", "bytes", "dropped", "mapped", "fingerprint")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    MAPPED_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    name: str
    num_samples: int
    bytes: int
    dropped: int
    mapped: bool
    fingerprint: str
    def __init__(self, name: _Optional[str] = ..., num_samples: _Optional[int] = ..., bytes: _Optional[int] = ..., dropped: _Optional[int] = ..., mapped: _Optional[bool] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class StreamStatus(_message.Message):
    __slots__ = ("id", "dataset", "transport", "rank", "world_size", "pid", "epoch", "step", "batches", "bytes", "batches_per_second", "waiting_for", "ring_bytes")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    BATCHES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    RING_BYTES_FIELD_NUMBER: _ClassVar[int]
    id: int
    dataset: str
    transport: str
    rank: int
    world_size: int
    pid: int
    epoch: int
    step: int
    batches: int
    bytes: int
    batches_per_second: float
    waiting_for: str
    ring_bytes: int
    def __init__(self, id: _Optional[int] = ..., dataset: _Optional[str] = ..., transport: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., pid: _Optional[int] = ..., epoch: _Optional[int] = ..., step: _Optional[int] = ..., batches: _Optional[int] = ..., bytes: _Optional[int] = ..., batches_per_second: _Optional[float] = ..., waiting_for: _Optional[str] = ..., ring_bytes: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("protocol_version", "dataset", "sampling")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    dataset: str
    sampling: Sampling
    def __init__(self, protocol_version: _Optional[int] = ..., dataset: _Optional[str] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("dataset", "num_samples", "source_samples", "bytes", "fingerprint", "fields", "warnings", "spare_nodes", "has_seeds")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SPARE_NODES_FIELD_NUMBER: _ClassVar[int]
    HAS_SEEDS_FIELD_NUMBER: _ClassVar[int]
    dataset: str
    num_samples: int
    source_samples: int
    bytes: int
    fingerprint: str
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    spare_nodes: int
    has_seeds: bool
    def __init__(self, dataset: _Optional[str] = ..., num_samples: _Optional[int] = ..., source_samples: _Optional[int] = ..., bytes: _Optional[int] = ..., fingerprint: _Optional[str] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ..., spare_nodes: _Optional[int] = ..., has_seeds: _Optional[bool] = ...) -> None: ...

class Field(_message.Message):
    __slots__ = ("name", "rule", "dtype", "shape", "categories", "fingerprint")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    name: str
    rule: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    categories: _containers.RepeatedCompositeFieldContainer[Category]
    fingerprint: str
    def __init__(self, name: _Optional[str] = ..., rule: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., categories: _Optional[_Iterable[_Union[Category, _Mapping]]] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class Category(_message.Message):
    __slots__ = ("text", "number")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    text: str
    number: int
    def __init__(self, text: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class ColumnRequest(_message.Message):
    __slots__ = ("protocol_version", "dataset", "fingerprint", "field", "sampling")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    dataset: str
    fingerprint: str
    field: str
    sampling: Sampling
    def __init__(self, protocol_version: _Optional[int] = ..., dataset: _Optional[str] = ..., fingerprint: _Optional[str] = ..., field: _Optional[str] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ...) -> None: ...

class ColumnReply(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ("protocol_version", "dataset", "fingerprint", "batch_size", "budget", "token_budget", "shuffle", "seed", "tail", "rank", "world_size", "fields", "format", "subset", "weights", "draws", "start", "job", "pid", "follow_batch", "takes_groups", "sampling")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    TOKEN_BUDGET_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    SUBSET_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    DRAWS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_BATCH_FIELD_NUMBER: _ClassVar[int]
    TAKES_GROUPS_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    dataset: str
    fingerprint: str
    batch_size: int
    budget: Budget
    token_budget: TokenBudget
    shuffle: bool
    seed: int
    tail: str
    rank: int
    world_size: int
    fields: _containers.RepeatedScalarFieldContainer[str]
    format: str
    subset: bytes
    weights: bytes
    draws: int
    start: Position
    job: str
    pid: int
    follow_batch: _containers.RepeatedScalarFieldContainer[str]
    takes_groups: bool
    sampling: Sampling
    def __init__(self, protocol_version: _Optional[int] = ..., dataset: _Optional[str] = ..., fingerprint: _Optional[str] = ..., batch_size: _Optional[int] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., token_budget: _Optional[_Union[TokenBudget, _Mapping]] = ..., shuffle: _Optional[bool] = ..., seed: _Optional[int] = ..., tail: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., fields: _Optional[_Iterable[str]] = ..., format: _Optional[str] = ..., subset: _Optional[bytes] = ..., weights: _Optional[bytes] = ..., draws: _Optional[int] = ..., start: _Optional[_Union[Position, _Mapping]] = ..., job: _Optional[str] = ..., pid: _Optional[int] = ..., follow_batch: _Optional[_Iterable[str]] = ..., takes_groups: _Optional[bool] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("fan_outs", "are_links", "seed_type", "seeds", "mask_length", "labels", "negatives", "graph")
    FAN_OUTS_FIELD_NUMBER: _ClassVar[int]
    ARE_LINKS_FIELD_NUMBER: _ClassVar[int]
    SEED_TYPE_FIELD_NUMBER: _ClassVar[int]
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    MASK_LENGTH_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NEGATIVES_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    fan_outs: _containers.RepeatedCompositeFieldContainer[FanOut]
    are_links: bool
    seed_type: _containers.RepeatedScalarFieldContainer[str]
    seeds: Given
    mask_length: int
    labels: Given
    negatives: float
    graph: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, fan_outs: _Optional[_Iterable[_Union[FanOut, _Mapping]]] = ..., are_links: _Optional[bool] = ..., seed_type: _Optional[_Iterable[str]] = ..., seeds: _Optional[_Union[Given, _Mapping]] = ..., mask_length: _Optional[int] = ..., labels: _Optional[_Union[Given, _Mapping]] = ..., negatives: _Optional[float] = ..., graph: _Optional[_Iterable[int]] = ...) -> None: ...

class FanOut(_message.Message):
    __slots__ = ("edge_type", "counts")
    EDGE_TYPE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    edge_type: _containers.RepeatedScalarFieldContainer[str]
    counts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, edge_type: _Optional[_Iterable[str]] = ..., counts: _Optional[_Iterable[int]] = ...) -> None: ...

class Given(_message.Message):
    __slots__ = ("field", "dtype", "shape", "data")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    field: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, field: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Budget(_message.Message):
    __slots__ = ("nodes", "edges", "graphs", "static", "spare_nodes")
    NODES_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    STATIC_FIELD_NUMBER: _ClassVar[int]
    SPARE_NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: int
    edges: int
    graphs: int
    static: bool
    spare_nodes: int
    def __init__(self, nodes: _Optional[int] = ..., edges: _Optional[int] = ..., graphs: _Optional[int] = ..., static: _Optional[bool] = ..., spare_nodes: _Optional[int] = ...) -> None: ...

class TokenBudget(_message.Message):
    __slots__ = ("tokens", "nodes", "edges", "graphs", "keeps_order")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    GRAPHS_FIELD_NUMBER: _ClassVar[int]
    KEEPS_ORDER_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    nodes: int
    edges: int
    graphs: int
    keeps_order: bool
    def __init__(self, tokens: _Optional[int] = ..., nodes: _Optional[int] = ..., edges: _Optional[int] = ..., graphs: _Optional[int] = ..., keeps_order: _Optional[bool] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("epoch", "earlier", "step", "rows")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    earlier: _containers.RepeatedCompositeFieldContainer[Leg]
    step: int
    rows: bytes
    def __init__(self, epoch: _Optional[int] = ..., earlier: _Optional[_Iterable[_Union[Leg, _Mapping]]] = ..., step: _Optional[int] = ..., rows: _Optional[bytes] = ...) -> None: ...

class Leg(_message.Message):
    __slots__ = ("world_size", "steps")
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    world_size: int
    steps: int
    def __init__(self, world_size: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...

class StreamHeader(_message.Message):
    __slots__ = ("steps_per_epoch", "steps_in_leg", "arrays", "tree", "warnings", "follow_batch", "spare_nodes", "has_chosen_rows", "has_seeds")
    STEPS_PER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEPS_IN_LEG_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_BATCH_FIELD_NUMBER: _ClassVar[int]
    SPARE_NODES_FIELD_NUMBER: _ClassVar[int]
    HAS_CHOSEN_ROWS_FIELD_NUMBER: _ClassVar[int]
    HAS_SEEDS_FIELD_NUMBER: _ClassVar[int]
    steps_per_epoch: int
    steps_in_leg: int
    arrays: _containers.RepeatedCompositeFieldContainer[Array]
    tree: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    follow_batch: _containers.RepeatedScalarFieldContainer[str]
    spare_nodes: int
    has_chosen_rows: bool
    has_seeds: bool
    def __init__(self, steps_per_epoch: _Optional[int] = ..., steps_in_leg: _Optional[int] = ..., arrays: _Optional[_Iterable[_Union[Array, _Mapping]]] = ..., tree: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., follow_batch: _Optional[_Iterable[str]] = ..., spare_nodes: _Optional[int] = ..., has_chosen_rows: _Optional[bool] = ..., has_seeds: _Optional[bool] = ...) -> None: ...

class TakeReply(_message.Message):
    __slots__ = ("header", "layout", "data")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    header: StreamHeader
    layout: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, header: _Optional[_Union[StreamHeader, _Mapping]] = ..., layout: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class StepsReply(_message.Message):
    __slots__ = ("steps_per_epoch", "samples", "places", "bounds", "real", "has_repeats", "rules", "warnings")
    STEPS_PER_EPOCH_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    HAS_REPEATS_FIELD_NUMBER: _ClassVar[int]
    RULES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    steps_per_epoch: int
    samples: bytes
    places: bytes
    bounds: bytes
    real: bytes
    has_repeats: bool
    rules: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, steps_per_epoch: _Optional[int] = ..., samples: _Optional[bytes] = ..., places: _Optional[bytes] = ..., bounds: _Optional[bytes] = ..., real: _Optional[bytes] = ..., has_repeats: _Optional[bool] = ..., rules: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class Array(_message.Message):
    __slots__ = ("dtype", "ndim", "host")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    NDIM_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    ndim: int
    host: bool
    def __init__(self, dtype: _Optional[str] = ..., ndim: _Optional[int] = ..., host: _Optional[bool] = ...) -> None: ...

class StreamReply(_message.Message):
    __slots__ = ("header", "part", "group", "data")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    header: StreamHeader
    part: BatchPart
    group: BatchGroup
    data: bytes
    def __init__(self, header: _Optional[_Union[StreamHeader, _Mapping]] = ..., part: _Optional[_Union[BatchPart, _Mapping]] = ..., group: _Optional[_Union[BatchGroup, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class BatchGroup(_message.Message):
    __slots__ = ("batches",)
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[BatchPart]
    def __init__(self, batches: _Optional[_Iterable[_Union[BatchPart, _Mapping]]] = ...) -> None: ...

class BatchPart(_message.Message):
    __slots__ = ("epoch", "step", "layout", "data", "narrowed")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    NARROWED_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    step: int
    layout: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    narrowed: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, epoch: _Optional[int] = ..., step: _Optional[int] = ..., layout: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., narrowed: _Optional[_Iterable[int]] = ...) -> None: ...

class OutlineRequest(_message.Message):
    __slots__ = ("protocol_version", "dataset", "fingerprint", "source")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    dataset: str
    fingerprint: str
    source: SourceIdentity
    def __init__(self, protocol_version: _Optional[int] = ..., dataset: _Optional[str] = ..., fingerprint: _Optional[str] = ..., source: _Optional[_Union[SourceIdentity, _Mapping]] = ...) -> None: ...

class SourceIdentity(_message.Message):
    __slots__ = ("options", "paths", "real_paths", "inodes", "stamps", "code")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    REAL_PATHS_FIELD_NUMBER: _ClassVar[int]
    INODES_FIELD_NUMBER: _ClassVar[int]
    STAMPS_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    options: str
    paths: _containers.RepeatedScalarFieldContainer[str]
    real_paths: str
    inodes: str
    stamps: str
    code: str
    def __init__(self, options: _Optional[str] = ..., paths: _Optional[_Iterable[str]] = ..., real_paths: _Optional[str] = ..., inodes: _Optional[str] = ..., stamps: _Optional[str] = ..., code: _Optional[str] = ...) -> None: ...

class OutlineReply(_message.Message):
    __slots__ = ("outline", "fingerprint", "arrays", "outside_stores", "files")
    OUTLINE_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    OUTSIDE_STORES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    outline: str
    fingerprint: str
    arrays: _containers.RepeatedCompositeFieldContainer[ArrayPlace]
    outside_stores: _containers.RepeatedScalarFieldContainer[int]
    files: _containers.RepeatedCompositeFieldContainer[HeldFile]
    def __init__(self, outline: _Optional[str] = ..., fingerprint: _Optional[str] = ..., arrays: _Optional[_Iterable[_Union[ArrayPlace, _Mapping]]] = ..., outside_stores: _Optional[_Iterable[int]] = ..., files: _Optional[_Iterable[_Union[HeldFile, _Mapping]]] = ...) -> None: ...

class ArrayPlace(_message.Message):
    __slots__ = ("dtype", "shape", "file", "offset")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    file: int
    offset: int
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., file: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class HeldFile(_message.Message):
    __slots__ = ("bytes", "path", "checksum", "stamp")
    BYTES_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    path: str
    checksum: str
    stamp: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, bytes: _Optional[int] = ..., path: _Optional[str] = ..., checksum: _Optional[str] = ..., stamp: _Optional[_Iterable[int]] = ...) -> None: ...

class SamplesRequest(_message.Message):
    __slots__ = ("protocol_version", "fingerprint", "collection", "positions")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_FIELD_NUMBER: _ClassVar[int]
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    fingerprint: str
    collection: int
    positions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, protocol_version: _Optional[int] = ..., fingerprint: _Optional[str] = ..., collection: _Optional[int] = ..., positions: _Optional[_Iterable[int]] = ...) -> None: ...

class SamplesReply(_message.Message):
    __slots__ = ("count", "data")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    count: int
    data: bytes
    def __init__(self, count: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class ArrayPartRequest(_message.Message):
    __slots__ = ("protocol_version", "fingerprint", "outline_hash", "array", "start")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    OUTLINE_HASH_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    fingerprint: str
    outline_hash: int
    array: int
    start: int
    def __init__(self, protocol_version: _Optional[int] = ..., fingerprint: _Optional[str] = ..., outline_hash: _Optional[int] = ..., array: _Optional[int] = ..., start: _Optional[int] = ...) -> None: ...

class ArrayPartReply(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
