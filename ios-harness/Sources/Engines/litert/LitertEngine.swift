import Foundation
import TensorFlowLite

/// LiteRT, and TensorFlow Lite before it. Names are those of the file's signature.
final class LitertEngine: ModelEngine {
    private let runner: SignatureRunner
    private let inputNames: [String]
    private let outputNames: [String]

    var version: String? { Runtime.version }

    init(file: URL, inputs: [String], outputs: [String], threads: Int) throws {
        var options = Interpreter.Options()
        options.threadCount = threads > 0 ? threads : nil
        options.isXNNPackEnabled = true  // off by default here, unlike on every other platform
        let interpreter = try Interpreter(modelPath: file.path, options: options)
        guard let key = interpreter.signatureKeys.first else { throw ModelError("The model has no signature.") }
        runner = try interpreter.signatureRunner(with: key)
        inputNames = inputs
        outputNames = outputs
    }

    func run(_ inputs: [ModelTensor]) throws -> [ModelTensor] {
        for (name, input) in zip(inputNames, inputs) {
            if try runner.input(named: name).shape.dimensions != input.shape {
                try runner.resizeInput(named: name, toShape: Tensor.Shape(input.shape))
            }
        }
        try runner.invoke(with: Dictionary(uniqueKeysWithValues: zip(inputNames, inputs.map(\.data))))
        return try outputNames.map { name in
            let output = try runner.output(named: name)
            guard let dtype = ModelDType(rawValue: "\(output.dataType)".lowercased()) else {
                throw ModelError("Output '\(name)' has type \(output.dataType), which cannot be read.")
            }
            return ModelTensor(dtype: dtype, shape: output.shape.dimensions, data: output.data)
        }
    }
}
