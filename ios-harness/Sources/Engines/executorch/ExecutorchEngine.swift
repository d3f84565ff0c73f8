import ExecuTorch
import Foundation

/// ExecuTorch. Tensors go by position, and the runtime chooses its own number of threads.
final class ExecutorchEngine: ModelEngine {
    private let types: [ModelDType: DataType] = [
        .bool: .bool, .uint8: .byte, .int8: .char, .int16: .short, .int32: .int, .int64: .long,
        .float16: .half, .float32: .float, .float64: .double,
    ]
    private let module: Module
    let version: String? = nil

    init(file: URL, inputs _: [String], outputs _: [String], threads _: Int) throws {
        module = Module(filePath: file.path)
        try module.load("forward")
    }

    func run(_ inputs: [ModelTensor]) throws -> [ModelTensor] {
        let feed: [ValueConvertible] = inputs.map { AnyTensor(data: $0.data, shape: $0.shape, dataType: types[$0.dtype]!) }
        let values: [Value] = try module.forward(feed)
        return try values.map { value in
            guard let output = value.anyTensor, let dtype = types.first(where: { $0.value == output.dataType })?.key else {
                throw ModelError("An output is not a tensor that can be read.")
            }
            // Outputs are the runtime's own memory, which the next call overwrites.
            var copy = ModelTensor(dtype: dtype, shape: output.shape, data: Data())
            output.bytes { base, _, _ in
                copy = ModelTensor(copying: base, dtype: dtype, shape: output.shape, strides: output.strides)
            }
            return copy
        }
    }
}
