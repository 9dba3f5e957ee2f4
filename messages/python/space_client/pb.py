"""The messages of api.proto and audit.proto. Building the package adds pb.bin and pb.pyi."""

import pkgutil

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

_files = descriptor_pb2.FileDescriptorSet.FromString(pkgutil.get_data(__name__, "pb.bin") or b"")
# A pool of its own, since the program may have compiled the same schema for itself.
_pool = descriptor_pool.DescriptorPool()
DESCRIPTOR = _pool.AddSerializedFile(_files.file[0].SerializeToString())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
