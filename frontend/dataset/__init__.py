"""`mindspore.dataset`: pipelines that read, transform and batch rows of NumPy arrays."""

from .batching import BatchInfo
from .config import ErrorSamplesMode
from .images import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    ImageFolderDataset,
    KMnistDataset,
    MnistDataset,
)
from .iterators import DictIterator, Iterator, TupleIterator
from .pipeline import (
    BatchDataset,
    BucketBatchByLengthDataset,
    ConcatDataset,
    Dataset,
    FilterDataset,
    MapDataset,
    PaddedBatchDataset,
    ProjectDataset,
    RenameDataset,
    RepeatDataset,
    ShuffleDataset,
    SkipDataset,
    TakeDataset,
    ZipDataset,
)
from .pipeline import zip_datasets as zip
from .records import CSVDataset, MindDataset, TextFileDataset
from .samplers import (
    BuiltinSampler,
    DistributedSampler,
    IterSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from .sources import GeneratorDataset, MappableDataset, NumpySlicesDataset, PaddedDataset, SourceDataset

# Scripts name these in annotations and in `isinstance`.
AudioBaseDataset = TextBaseDataset = UnionBaseDataset = VisionBaseDataset = Dataset

__all__ = [
    "AudioBaseDataset",
    "BatchDataset",
    "BatchInfo",
    "BucketBatchByLengthDataset",
    "BuiltinSampler",
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "ConcatDataset",
    "Dataset",
    "DictIterator",
    "DistributedSampler",
    "ErrorSamplesMode",
    "FashionMnistDataset",
    "FilterDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "IterSampler",
    "Iterator",
    "KMnistDataset",
    "MapDataset",
    "MappableDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedBatchDataset",
    "PaddedDataset",
    "ProjectDataset",
    "RandomSampler",
    "RenameDataset",
    "RepeatDataset",
    "Sampler",
    "SequentialSampler",
    "Shuffle",
    "ShuffleDataset",
    "SkipDataset",
    "SourceDataset",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TakeDataset",
    "TextBaseDataset",
    "TextFileDataset",
    "TupleIterator",
    "UnionBaseDataset",
    "VisionBaseDataset",
    "WeightedRandomSampler",
    "ZipDataset",
    "zip",
]
