"""The names of MindSpore 2.10 that cellc lacks, so that an error can tell them from a misspelling."""

import re
from typing import Any

from ..tensor import Tensor

_FAMILIES = {
    "cellc has only the plain functions of complex numbers": r"FFT\w+|(?i:stft|eig(vals)?)",
    "cellc has no sparse tensors": r"(\w+_)?(coo|csr)([_2]\w+)?|(COO|CSR|Row|Sparse)Tensor|[Cc]oalesce",
    "cellc runs on one device": r"(?i:all_?(gather|reduce|to_?all)|reduce_?scatter)\w*"
    r"|barrier|broadcast|send|recv|\w*(get_rank|_group|_parallel_context)|ParallelMode|communication|parallel|shard",
}

# By the module directly below `mindspore`.
_NAMES = {
    "": """async_ckpt_thread_status auc BackupAndRestore BleuScore boost build_searched_strategy ckpt_to_safetensors
        communication_stream ConfusionMatrix ConfusionMatrixMetric connect_network_with_dataset ConvertNetUtils
        CosineSimilarity current_stream data_sink DatasetHelper default_generator default_stream Dice
        dispatch_threads_num dtype_to_pytype EarlyStopping enable_dynamic Event experimental export_split_mindir F1
        Fbeta flops_collection FlopsUtilizationCollector frombuffer Generator get_algo_parameters
        get_ckpt_path_with_strategy get_device_limit get_level get_log_config get_metric_fn get_ps_context
        get_py_obj_dtype get_rng_state get_stream_limit hal HausdorffDistance initial_seed JitConfig LambdaCallback
        launch_blocking Layout LearningRateScheduler load_checkpoint_async load_distributed_checkpoint load_mindir
        load_obf_params_into_net manual_seed max_memory_allocated max_memory_reserved MeanSurfaceDistance
        memory_allocated memory_replay memory_reserved memory_stats merge_pipeline_strategys merge_sliced_parameter
        mindrecord ms_memory_recycle names obfuscate_ckpt OcclusionSensitivity OnRequestExit parameter_broadcast
        Perplexity Precision Profiler profiler QuantDtype rank_list_for_transform rearrange_inputs Recall recompute
        ReduceLROnPlateau register_saved_tensors_hooks reset_algo_parameters reset_max_memory_allocated
        reset_max_memory_reserved reset_peak_memory_stats reset_stream_limit restore_group_info_list rewrite ROC
        RootMeanSquareDistance run_check runtime safeguard safetensors_to_ckpt save_mindir saved_tensors_hooks scipy
        seed set_algo_parameters set_cpu_affinity set_cur_stream set_device_limit set_kernel_launch_capture set_memory
        set_ps_context set_recursion_limit set_rng_state set_stream_limit StreamCtx StreamLimitCtx SummaryCollector
        SummaryLandscape SummaryRecord Symbol sync_pipeline_shared_parameters synchronize Top1CategoricalAccuracy
        Top5CategoricalAccuracy TrainFaultTolerance transform_checkpoint_by_rank transform_checkpoints
        unified_safetensors use_mem_pool""",
    "Tensor": """assign_value_cpp convert_bytes_to_tensor data_ptr delete_ flush_from_cache get_bytes is_init is_meta
        is_pinned is_shared move_to offload offload_file_path pin_memory register_hook set_ set_const_arg set_dtype
        set_init_flag to_""",
    "ops": """add_layer_norm add_rms_norm Assert Barrier batch_isend_irecv BatchISendIRecv BatchToSpaceNDV2 Betainc
        Broadcast broadcast_object_list clamp_ CollectiveGather CollectiveScatter CombinedNonMaxSuppression Custom
        custom_info_register CustomOpBuilder derivative DtypeToEnum DumpGradient DynamicGRUV2 DynamicRNN env_get
        erfinv_ expand_as flash_attention_score FractionalMaxPool fused_infer_attention_score FusedCastAdamWeightDecay
        FusedWeightScaleApplyMomentum gather_into_tensor gather_object get_backend get_global_rank get_group_rank
        get_process_group_ranks get_world_size GetNext HistogramFixedWidth HistogramSummary ImageSummary
        incre_flash_attention irecv is_available is_initialized isend jet kernel lightning_indexer
        matmul_reduce_scatter matrix_exp moe_distribute_combine moe_distribute_dispatch moe_init_routing_v2
        moe_token_permute moe_token_unpermute move_to MoveTo multi_scale_deformable_attn_function NeighborExchange
        NeighborExchangeV2 NonMaxSuppressionV3 NonMaxSuppressionWithOverlaps normal_ NPUAllocFloatStatus
        NPUClearFloatStatus NPUGetFloatStatus nsa_compress nsa_compress_attention nsa_select_attention P2POp
        prim_attr_register PrimitiveWithCheck PrimitiveWithInfer prompt_flash_attention PyFunc Quantile RaggedRange
        random_ Receive recv_object_list reduce Reduce ReduceOp Reusing ring_attention_update RNNTLoss
        rotary_position_embedding rotated_iou ScalarSummary scatter_object_list scatter_tensor Send send_object_list
        set_comm_ops_inplace sparse_flash_attention speed_fusion_attention SplitV stop_gradient_ TCPStore tensordump
        TensorDump TensorSummary TensorToTuple""",
    "nn": """AdaFactor AdaSumByDeltaWeightWrapCell AdaSumByGradWrapCell auc BleuScore ConfusionMatrix
        ConfusionMatrixMetric Conv2dThor CosineSimilarity DenseThor Dice DistributedGradReducer EmbeddingLookupThor
        EmbeddingThor F1 Fbeta get_metric_fn GetNextSingleOp GradAccumulationCell HausdorffDistance
        MeanSurfaceDistance MicroBatchInterleaved MultiFieldEmbeddingLookup names no_init_parameters
        OcclusionSensitivity OptTFTWrapper Perplexity PipelineCell PipelineGradReducer Precision rearrange_inputs
        Recall ROC RootMeanSquareDistance SparseToDense SyncBatchNorm thor Top1CategoricalAccuracy
        Top5CategoricalAccuracy VirtualDatasetCellTriple""",
    "mint": """distributed optim SyncBatchNorm""",
    "numpy": """apply_along_axis apply_over_axes array_str gradient histogram histogram2d histogram_bin_edges
        histogramdd intersect1d mgrid ogrid piecewise polyadd polyder polyint polymul polysub ravel_multi_index
        result_type setdiff1d unwrap""",
}


def _reason(owner: str, name: str) -> str | None:
    """None for a name that MindSpore is not known to have."""
    for reason, pattern in _FAMILIES.items():
        if re.fullmatch(pattern, name):
            return f": {reason}"
    return "" if name in _NAMES.get([*owner.split("."), ""][1], "").split() else None


def explanation(owner: str, name: str) -> str:
    if (reason := _reason(owner, name)) is None:
        return f"cellc does not provide {owner}.{name}, and knows of no such name in MindSpore"
    return f"cellc does not provide {owner}.{name}, which MindSpore has{reason}"


class Finder:
    """`from mindspore.ops import name` drops the module's own error, but first asks for a submodule of that name."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        owner, _, name = fullname.rpartition(".")
        if owner.partition(".")[0] == "mindspore" and _reason(owner, name) is not None:
            raise ImportError(explanation(owner, name), name=fullname)


class _Method:
    """A `__getattr__` would slow down all of Tensor's attributes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        raise AttributeError(explanation("mindspore.Tensor", self.name), name=self.name, obj=owner)


for _name in _NAMES["Tensor"].split():
    if not hasattr(Tensor, _name):
        setattr(Tensor, _name, _Method(_name))
