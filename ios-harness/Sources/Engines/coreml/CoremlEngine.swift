import CoreML
import CoreVideo
import Foundation

/// Core ML, on whichever of the CPU, GPU and Neural Engine the system picks.
final class CoremlEngine: ModelEngine {
    private let model: MLModel
    private let inputNames: [String]
    private let outputNames: [String]
    private let compiled: URL?

    var version: String? { "\(ProcessInfo.processInfo.operatingSystemVersion.majorVersion)" }

    init(file: URL, inputs: [String], outputs: [String], threads _: Int) throws {
        // Xcode compiles a model that is part of the app. One that arrives later is compiled here.
        let compiled = file.pathExtension == "mlmodelc" ? nil : try MLModel.compileModel(at: file)
        model = try MLModel(contentsOf: compiled ?? file)
        self.compiled = compiled
        inputNames = inputs
        outputNames = outputs
    }

    deinit {
        if let compiled { try? FileManager.default.removeItem(at: compiled) }
    }

    func run(_ inputs: [ModelTensor]) throws -> [ModelTensor] {
        try autoreleasepool {
            var feed: [String: MLFeatureValue] = [:]
            for (name, input) in zip(inputNames, inputs) {
                let isImage = model.modelDescription.inputDescriptionsByName[name]?.type == .image
                feed[name] = try isImage ? MLFeatureValue(pixelBuffer: image(input)) : MLFeatureValue(multiArray: array(input))
            }
            let result = try model.prediction(from: MLDictionaryFeatureProvider(dictionary: feed))
            return try outputNames.map { name in
                guard let output = result.featureValue(for: name)?.multiArrayValue else {
                    throw ModelError("The model has no array output '\(name)'.")
                }
                return try copy(output)
            }
        }
    }

    private var types: [ModelDType: MLMultiArrayDataType] {
        var known: [ModelDType: MLMultiArrayDataType] = [.int32: .int32, .float32: .float32, .float64: .double]
        if #available(iOS 16, macOS 12, *) { known[.float16] = .float16 }
        return known
    }

    private func array(_ input: ModelTensor) throws -> MLMultiArray {
        guard let type = types[input.dtype] else { throw ModelError("Core ML has no \(input.dtype).") }
        let shape = input.shape.isEmpty ? [1] : input.shape  // Core ML has no scalars
        let strides = shape.indices.map { shape[($0 + 1)...].reduce(1, *) }
        let memory = UnsafeMutableRawPointer.allocate(byteCount: input.data.count, alignment: 64)
        input.data.copyBytes(to: memory.assumingMemoryBound(to: UInt8.self), count: input.data.count)
        return try MLMultiArray(
            dataPointer: memory, shape: shape.map { NSNumber(value: $0) }, dataType: type,
            strides: strides.map { NSNumber(value: $0) }, deallocator: { $0.deallocate() })
    }

    /// Core ML takes an RGB image as BGRA pixels, in rows that may be padded.
    private func image(_ input: ModelTensor) throws -> CVPixelBuffer {
        let (height, width) = (input.shape[1], input.shape[2])
        var made: CVPixelBuffer?
        let attributes = [kCVPixelBufferIOSurfacePropertiesKey: [:] as CFDictionary] as CFDictionary
        CVPixelBufferCreate(nil, width, height, kCVPixelFormatType_32BGRA, attributes, &made)
        guard let buffer = made else { throw ModelError("There is no memory for a \(width) x \(height) image.") }
        CVPixelBufferLockBaseAddress(buffer, [])
        defer { CVPixelBufferUnlockBaseAddress(buffer, []) }
        let rgb = [UInt8](input.data)
        for y in 0..<height {
            let start = CVPixelBufferGetBaseAddress(buffer)! + y * CVPixelBufferGetBytesPerRow(buffer)
            let row = start.assumingMemoryBound(to: UInt8.self)
            for x in 0..<width {
                let from = (y * width + x) * 3
                for channel in 0..<3 { row[x * 4 + channel] = rgb[from + 2 - channel] }
                row[x * 4 + 3] = 255
            }
        }
        return buffer
    }

    /// The Neural Engine pads rows, so outputs are read by their strides.
    private func copy(_ output: MLMultiArray) throws -> ModelTensor {
        guard let dtype = types.first(where: { $0.value == output.dataType })?.key else {
            throw ModelError("An output has Core ML type \(output.dataType.rawValue), which cannot be read.")
        }
        func read(_ base: UnsafeRawPointer?) -> ModelTensor {
            ModelTensor(copying: base, dtype: dtype, shape: output.shape.map(\.intValue), strides: output.strides.map(\.intValue))
        }
        if #available(iOS 15.4, macOS 12.3, *) { return output.withUnsafeBytes { read($0.baseAddress) } }
        return read(output.dataPointer)
    }
}
