/// The engines in this build, by format. Each is switched on by its compilation condition.
var engines: [String: ModelEngine.Type] {
    var found: [String: ModelEngine.Type] = [:]
    #if COREML
        found["coreml"] = CoremlEngine.self
    #endif
    #if EXECUTORCH
        found["executorch"] = ExecutorchEngine.self
    #endif
    #if LITE
        found["lite"] = LiteEngine.self
    #endif
    #if LITERT
        found["litert"] = LitertEngine.self
    #endif
    #if ONNX
        found["onnx"] = OnnxEngine.self
    #endif
    return found
}
