import Foundation

/// Runs the job that the arguments name, JOB RESULT [FACT=VALUE ...], with paths relative to `base`.
///
/// Returns the exit status: 0 if result.json says how it went, 3 if the job could not be tried.
func launch(_ arguments: [String], base: URL) -> Int32 {
    do {
        guard arguments.count >= 2 else { throw ModelError("Give the job's folder and the result's folder.") }
        let folders = arguments.prefix(2).map { $0.hasPrefix("/") ? URL(fileURLWithPath: $0) : base.appendingPathComponent($0) }
        var facts = ["system": ProcessInfo.processInfo.operatingSystemVersionString]
        for parts in arguments.dropFirst(2).map({ $0.split(separator: "=", maxSplits: 1) }) where parts.count == 2 {
            facts[String(parts[0])] = String(parts[1])
        }
        try Harness(jobFolder: folders[0], resultFolder: folders[1]).run(facts: facts)
        return 0
    } catch {
        FileHandle.standardError.write(Data("mobilepack not run: \(error)\n".utf8))
        return 3
    }
}
