// swift-tools-version: 5.9
// The harness as a command: `swift run harness JOB RESULT`. On a Mac it runs Core ML. With ONNXRUNTIME naming
// a folder that holds include/ and lib/, it runs ONNX Runtime too, on Linux as well.
// `mobilepack verify --device ios` builds the app from the same sources.
import PackageDescription

var engines: Set<String> = []
var compiler: [SwiftSetting] = []
var linker: [LinkerSetting] = []

#if os(macOS)
    engines.insert("coreml")
#endif
if let root = Context.environment["ONNXRUNTIME"] {
    engines.insert("onnx")
    let header = "\(Context.packageDirectory)/Sources/Engines/onnx/OnnxBridge.h"
    compiler.append(.unsafeFlags(["-import-objc-header", header, "-Xcc", "-I\(root)/include"]))
    linker.append(.unsafeFlags(["-L\(root)/lib", "-lonnxruntime", "-Xlinker", "-rpath", "-Xlinker", "\(root)/lib"]))
}
let unused = ["coreml", "executorch", "lite", "litert", "onnx"].filter { !engines.contains($0) }

let package = Package(
    name: "harness",
    platforms: [.iOS(.v15), .macOS(.v12)],
    targets: [
        // One module, because apps compile Runtime/ and their engine straight into their own.
        .executableTarget(
            name: "harness",
            path: "Sources",
            exclude: ["Apple"] + unused.map { "Engines/\($0)" },
            swiftSettings: compiler + engines.map { .define($0.uppercased()) },
            linkerSettings: linker)
    ]
)
