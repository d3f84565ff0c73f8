import Foundation

/// Runs a job through the same engine class that an app ships. Uses Foundation alone, and judges nothing.
struct Harness {
    let jobFolder: URL
    let resultFolder: URL

    /// The device's fault or the harness's, so not a verdict on the model.
    private struct NotRun: Error, CustomStringConvertible { let description: String }

    /// Fills the result folder, and returns the error, or nil if every case ran.
    @discardableResult
    func run(facts: [String: String]) throws -> String? {
        try FileManager.default.createDirectory(
            at: resultFolder.appendingPathComponent("outputs"), withIntermediateDirectories: true)
        let text = try Data(contentsOf: jobFolder.appendingPathComponent("job.json"))
        let header = try JSONDecoder().decode(Exchange.Header.self, from: text)
        var result = Exchange.Result(id: header.id, device: facts)
        do {
            guard header.exchange == Exchange.version else {
                throw ModelError("This harness reads exchange format \(Exchange.version), not \(header.exchange)")
            }
            try run(JSONDecoder().decode(Exchange.Job.self, from: text), into: &result)
            result.status = "ok"
        } catch let error as NotRun {
            throw error
        } catch {
            result.error = "\(error)"
            result.cases = []
        }
        let encoder = JSONEncoder()
        encoder.keyEncodingStrategy = .convertToSnakeCase
        try encoder.encode(result).write(to: resultFolder.appendingPathComponent("result.json"), options: .atomic)
        return result.error
    }

    private func run(_ job: Exchange.Job, into result: inout Exchange.Result) throws {
        guard let kind = engines[job.format] else { throw NotRun(description: "This harness has no \(job.format) engine") }
        guard let first = job.cases.first else { throw ModelError("The job has no cases") }
        let file = jobFolder.appendingPathComponent(job.model.file).resolvingSymlinksInPath()
        result.modelSha256 = try onDisk { try Sha256.of(file) }
        let (engine, load) = try timed {
            try kind.init(file: file, inputs: first.inputs.map(\.name), outputs: job.outputs, threads: job.threads ?? 1)
        }
        result.runtimeVersion = engine.version
        var times: [Double] = []
        for (number, jobCase) in job.cases.enumerated() {
            let inputs = try read(jobCase, job.image)
            let (outputs, time) = try timed { try engine.run(inputs) }
            guard outputs.count == job.outputs.count else {
                throw ModelError("the model gave \(outputs.count) outputs, not \(job.outputs.count)")
            }
            let files = try outputs.indices.map { try write(outputs[$0], job.outputs[$0], "outputs/\(number)_\($0).bin") }
            result.cases.append(.init(name: jobCase.name, outputs: files))
            times.append(time)
        }
        let inputs = try read(first, job.image)
        let repeats = try (0..<(job.repeats ?? 0)).map { _ in try timed { try engine.run(inputs) }.1 }
        let sorted = (repeats.isEmpty ? times : repeats).sorted()
        result.timingsMs = ["load": load, "first_run": times[0], "median": percentile(sorted, 0.5), "p90": percentile(sorted, 0.9)]
        result.peakMemoryBytes = peakMemory()
    }

    private func read(_ jobCase: Exchange.Job.Case, _ recipe: ImageRecipe?) throws -> [ModelTensor] {
        var inputs: [ModelTensor] = try jobCase.inputs.map { entry in
            let data = try onDisk { try Data(contentsOf: jobFolder.appendingPathComponent(entry.file)) }
            guard data.count == entry.shape.reduce(entry.dtype.bytes, *), Sha256.of(data) == entry.sha256 else {
                throw NotRun(description: "Input '\(entry.name)' (\(entry.file)) was damaged in transfer")
            }
            return ModelTensor(dtype: entry.dtype, shape: entry.shape, data: data)
        }
        if jobCase.photo == true, let recipe, let whole = inputs.first {
            inputs[0] = recipe.pixels(try ModelPhoto(width: whole.shape[2], height: whole.shape[1], rgb: [UInt8](whole.data)))
        }
        return inputs
    }

    private func write(_ tensor: ModelTensor, _ name: String, _ file: String) throws -> Exchange.TensorFile {
        try onDisk { try tensor.data.write(to: resultFolder.appendingPathComponent(file)) }
        return .init(name: name, dtype: tensor.dtype, shape: tensor.shape, file: file, sha256: Sha256.of(tensor.data))
    }

    private func onDisk<Value>(_ action: () throws -> Value) throws -> Value {
        do { return try action() } catch { throw NotRun(description: "\(error)") }
    }

    private func timed<Value>(_ action: () throws -> Value) rethrows -> (Value, Double) {
        let start = DispatchTime.now().uptimeNanoseconds
        let value = try action()
        return (value, Double(DispatchTime.now().uptimeNanoseconds - start) / 1e6)
    }

    private func percentile(_ sorted: [Double], _ share: Double) -> Double {
        let position = share * Double(sorted.count - 1)
        let below = sorted[Int(position)]
        return below + (sorted[Int(position.rounded(.up))] - below) * position.truncatingRemainder(dividingBy: 1)
    }

    private func peakMemory() -> Int {
        var usage = rusage()
        getrusage(0, &usage)  // RUSAGE_SELF, whose type differs between systems
        #if os(Linux)
            return usage.ru_maxrss * 1024
        #else
            return usage.ru_maxrss
        #endif
    }
}
