import Foundation

/// PyTorch Mobile's lite interpreter. Tensors go by position. Needs LiteBridge.h.
final class LiteEngine: ModelEngine {
    private static let types: [ModelDType: Int32] = [
        .uint8: 0, .int8: 1, .int16: 2, .int32: 3, .int64: 4, .float16: 5, .float32: 6, .float64: 7, .bool: 11,
    ]
    private static var failure: ModelError { ModelError(String(cString: lite_error())) }

    private let module: OpaquePointer
    let version: String? = nil

    init(file: URL, inputs _: [String], outputs _: [String], threads: Int) throws {
        guard let loaded = lite_load(file.path, Int32(threads)) else { throw Self.failure }
        module = loaded
    }

    deinit { lite_free(module) }

    func run(_ inputs: [ModelTensor]) throws -> [ModelTensor] {
        for input in inputs {
            let status: Int32 = input.shape.map { Int64($0) }.withUnsafeBufferPointer { shape in
                input.data.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) in
                    let type = Self.types[input.dtype]!
                    return lite_add_input(
                        module, LiteTensor(type: type, rank: Int32(shape.count), shape: shape.baseAddress, data: bytes.baseAddress))
                }
            }
            if status < 0 { throw Self.failure }
        }
        let count = lite_forward(module)
        if count < 0 { throw Self.failure }
        return try (0..<count).map { index in
            let output = lite_output(module, index)
            guard let dtype = Self.types.first(where: { $0.value == output.type })?.key else {
                throw ModelError("An output has PyTorch type \(output.type), which cannot be read.")
            }
            let shape = UnsafeBufferPointer(start: output.shape, count: Int(output.rank)).map { Int($0) }
            return ModelTensor(copying: output.data, dtype: dtype, shape: shape)
        }
    }
}
