#include "launch_operator.h"

#include <cstring>

#include "cpu_attention.h"
#include "cpu_product.h"

namespace {
constexpr unsigned THREADS_PER_ROW = 128;

template <class Fields>
Fields fieldsFrom(const std::vector<uint64_t>& arguments) {
  Fields fields;
  if (arguments.size() * sizeof arguments[0] != sizeof fields) throw std::runtime_error("these are another kernel's arguments");
  memcpy(&fields, arguments.data(), sizeof fields);
  return fields;
}

// One Launch node. Its kernel takes the output, the inputs, the node's `args`, then the shape of the last input.
class LaunchNode {
 public:
  LaunchNode(const LaunchOperator& owner, const void* info)
      : owner(owner), library(owner.library), columns(library.get<int64_t>(ort::KernelInfoGetAttribute_int64, info, "columns")) {
    size_t nameSize = sizeof kernel, count = constants.size();
    library.call(ort::KernelInfoGetAttribute_string, info, "kernel", kernel, &nameSize);
    library.call(ort::KernelInfoGetAttributeArray_int64, info, "args", constants.data(), &count);
    constants.resize(count);
  }

  void compute(void* context) const {
    const auto input = [&](size_t i) { return library.get(ort::KernelContext_GetInput, context, i); };
    const size_t inputs = library.get<size_t>(ort::KernelContext_GetInputCount, context);
    const int64_t outputShape[] = {shapeOf(input(0))[0], columns};
    std::vector<uint64_t> arguments = {addressOf(library.get(ort::KernelContext_GetOutput, context, size_t(0), outputShape, size_t(2)))};
    for (size_t i = 0; i < inputs; i++) arguments.push_back(addressOf(input(i)));
    for (auto& numbers : {constants, shapeOf(input(inputs - 1))}) arguments.insert(arguments.end(), numbers.begin(), numbers.end());
    if (owner.gpu) owner.gpu->launch(kernel, outputShape[0], THREADS_PER_ROW, arguments);
    else runOnCpu(context, outputShape[0], arguments);
  }

 private:
  // On ONNX Runtime's own threads.
  void runOnCpu(void* context, size_t rows, const std::vector<uint64_t>& arguments) const {
    const ParallelFor parallelFor = [&](size_t count, const Task& task) {
      void (*call)(const Task*, size_t) = [](const Task* task, size_t index) { (*task)(index); };
      library.call(ort::KernelContext_ParallelFor, context, call, count, size_t(0), &task);
    };
    if (strcmp(kernel, "attend") == 0) attendOnCpu(fieldsFrom<Attention>(arguments), rows, owner.threads, parallelFor);
    else multiplyOnCpu(fieldsFrom<Product>(arguments), rows, owner.threads, parallelFor);
  }

  uint64_t addressOf(void* tensor) const { return library.get<uint64_t>(ort::GetTensorMutableData, tensor); }

  std::vector<int64_t> shapeOf(void* tensor) const {
    const auto info = library.create(ort::ReleaseTensorTypeAndShapeInfo, ort::GetTensorTypeAndShape, tensor);
    std::vector<int64_t> sizes(library.get<size_t>(ort::GetDimensionsCount, info.get()));
    library.call(ort::GetDimensions, info.get(), sizes.data(), sizes.size());
    return sizes;
  }

  const LaunchOperator& owner;
  const OrtLibrary& library;
  const int64_t columns;
  char kernel[64];
  std::vector<int64_t> constants = std::vector<int64_t>(16);
};

const LaunchOperator& ours(ort::Operator::Self self) { return *static_cast<const LaunchOperator*>(self); }

constexpr ort::Operator CALLBACKS = {
    .version = ort::OPERATOR_VERSION,
    .create = [](auto self, auto, const void* info) -> void* { return new LaunchNode(ours(self), info); },
    .name = [](auto) { return "Launch"; },
    .provider = [](auto self) { return ours(self).gpu ? "CUDAExecutionProvider" : "CPUExecutionProvider"; },
    .inputType = [](auto, auto) { return ort::ANY_TYPE; },
    .inputCount = [](auto) { return size_t(1); },
    .outputType = [](auto self, auto) { return ours(self).gpu ? ort::BFLOAT16 : ort::FLOAT; },
    .outputCount = [](auto) { return size_t(1); },
    .compute = [](void* node, void* context) { static_cast<LaunchNode*>(node)->compute(context); },
    .destroy = [](void* node) { delete static_cast<LaunchNode*>(node); },
    .inputArity = [](auto, auto) { return ort::VARIADIC; },
    .outputArity = [](auto, auto) { return ort::REQUIRED; },
    .inputMemory = [](auto, auto) { return ort::DEFAULT_MEMORY; },
    .fewestInputs = [](auto) { return 1; },
    .inputsShareType = [](auto) { return 0; },
    .fewestOutputs = [](auto) { return 1; },
    .outputsShareType = [](auto) { return 1; },
};
}  // namespace

LaunchOperator::LaunchOperator(const OrtLibrary& library, Gpu* gpu, unsigned threads)
    : ort::Operator(CALLBACKS), library(library), gpu(gpu), threads(threads) {}
