#include "LiteBridge.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>

#include <string>
#include <utility>
#include <vector>

struct LiteModule {
    torch::jit::mobile::Module module;
    std::vector<std::vector<char>> memory;  // an output may be a view of an input
    std::vector<c10::IValue> inputs;
    std::vector<at::Tensor> outputs;
};

namespace {

thread_local std::string last_error;

// No exception may unwind into Swift.
template <typename Result, typename Action>
Result guarded(Result failure, Action action) {
    try {
        c10::InferenceMode inference;
        return action();
    } catch (const c10::Error &error) {
        last_error = error.what_without_backtrace();
    } catch (const std::exception &error) {
        last_error = error.what();
    }
    return failure;
}

}  // namespace

const char *lite_error(void) { return last_error.c_str(); }

LiteModule *lite_load(const char *path, int32_t threads) {
    return guarded<LiteModule *>(nullptr, [&] {
        if (threads > 0) at::set_num_threads(threads);
        return new LiteModule{torch::jit::_load_for_mobile(std::string(path)), {}, {}, {}};
    });
}

void lite_free(LiteModule *module) { delete module; }

int32_t lite_add_input(LiteModule *module, LiteTensor input) {
    const int32_t status = guarded<int32_t>(-1, [&] {
        if (module->inputs.empty()) module->memory.clear();
        const auto type = static_cast<c10::ScalarType>(input.type);
        const c10::IntArrayRef shape(input.shape, input.rank);
        const auto *bytes = static_cast<const char *>(input.data);
        // Copied by hand, so that a selective build needs no operator beyond the model's.
        module->memory.emplace_back(bytes, bytes + c10::multiply_integers(shape) * c10::elementSize(type));
        module->inputs.emplace_back(at::from_blob(module->memory.back().data(), shape, at::TensorOptions(type)));
        return 0;
    });
    if (status < 0) module->inputs.clear();
    return status;
}

int32_t lite_forward(LiteModule *module) {
    return guarded<int32_t>(-1, [&] {
        module->outputs.clear();
        const c10::IValue result = module->module.forward(std::exchange(module->inputs, {}));
        if (result.isTuple()) {
            for (const auto &item : result.toTupleRef().elements()) module->outputs.push_back(item.toTensor().contiguous());
        } else {
            module->outputs.push_back(result.toTensor().contiguous());
        }
        return static_cast<int32_t>(module->outputs.size());
    });
}

LiteTensor lite_output(LiteModule *module, int32_t index) {
    const at::Tensor &output = module->outputs[index];
    return {static_cast<int32_t>(output.scalar_type()), static_cast<int32_t>(output.dim()), output.sizes().data(),
            output.data_ptr()};
}
