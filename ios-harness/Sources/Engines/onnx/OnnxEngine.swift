import Foundation

/// ONNX Runtime, through its C API: the Objective-C one has no bool or float16. Needs OnnxBridge.h.
final class OnnxEngine: ModelEngine {
    private static let types: [ModelDType: ONNXTensorElementDataType] = [
        .bool: ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        .uint8: ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        .int8: ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        .int16: ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
        .int32: ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        .int64: ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        .float16: ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        .float32: ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        .float64: ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
    ]

    private let api: OrtApi
    private let inputNames: [UnsafePointer<CChar>?]
    private let outputNames: [UnsafePointer<CChar>?]
    private var environment: OpaquePointer?
    private var session: OpaquePointer?
    private var allocator: UnsafeMutablePointer<OrtAllocator>?

    var version: String? { (OrtGetApiBase().pointee.GetVersionString() as UnsafePointer<CChar>?).map { String(cString: $0) } }

    init(file: URL, inputs: [String], outputs: [String], threads: Int) throws {
        setenv("ORT_DISABLE_TELEMETRY", "1", 0)
        guard let table = OrtGetApiBase().pointee.GetApi(UInt32(ORT_API_VERSION)) else {
            throw ModelError("The ONNX Runtime library is older than its header.")
        }
        api = table.pointee
        inputNames = inputs.map { UnsafePointer(strdup($0)) }
        outputNames = outputs.map { UnsafePointer(strdup($0)) }
        var options: OpaquePointer?
        defer { api.ReleaseSessionOptions(options) }
        try check(api.CreateEnv(ORT_LOGGING_LEVEL_WARNING, "mobilepack", &environment))
        try check(api.CreateSessionOptions(&options))
        try check(api.SetIntraOpNumThreads(options, Int32(threads)))
        try check(api.CreateSession(environment, file.path, options, &session))
        try check(api.GetAllocatorWithDefaultOptions(&allocator))
    }

    deinit {
        api.ReleaseSession(session)
        api.ReleaseEnv(environment)
        for name in inputNames + outputNames { free(UnsafeMutablePointer(mutating: name)) }
    }

    func run(_ inputs: [ModelTensor]) throws -> [ModelTensor] {
        var feed = [OpaquePointer?](repeating: nil, count: inputs.count)
        var results = [OpaquePointer?](repeating: nil, count: outputNames.count)
        defer { for value in feed + results { api.ReleaseValue(value) } }
        for (index, input) in inputs.enumerated() {
            let shape = input.shape.map { Int64($0) }
            try check(api.CreateTensorAsOrtValue(allocator, shape, shape.count, Self.types[input.dtype]!, &feed[index]))
            if let memory = try memory(of: feed[index]) {
                input.data.copyBytes(to: memory.assumingMemoryBound(to: UInt8.self), count: input.data.count)
            }
        }
        try check(api.Run(session, nil, inputNames, feed, feed.count, outputNames, outputNames.count, &results))
        return try results.map(copy)
    }

    private func copy(_ value: OpaquePointer?) throws -> ModelTensor {
        var info: OpaquePointer?
        try check(api.GetTensorTypeAndShape(value, &info))
        defer { api.ReleaseTensorTypeAndShapeInfo(info) }
        var type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED
        var rank = 0
        try check(api.GetTensorElementType(info, &type))
        try check(api.GetDimensionsCount(info, &rank))
        var shape = [Int64](repeating: 0, count: rank)
        try check(api.GetDimensions(info, &shape, rank))
        guard let dtype = Self.types.first(where: { $0.value == type })?.key else {
            throw ModelError("An output has ONNX type \(type.rawValue), which cannot be read.")
        }
        return ModelTensor(copying: try memory(of: value), dtype: dtype, shape: shape.map { Int($0) })
    }

    private func memory(of value: OpaquePointer?) throws -> UnsafeMutableRawPointer? {
        var memory: UnsafeMutableRawPointer?
        try check(api.GetTensorMutableData(value, &memory))
        return memory
    }

    private func check(_ status: OpaquePointer?) throws {
        guard let status else { return }
        defer { api.ReleaseStatus(status) }
        throw ModelError(api.GetErrorMessage(status).map { String(cString: $0) } ?? "ONNX Runtime failed.")
    }
}
