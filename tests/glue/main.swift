// The calls of scenario.py, as an app would make them.
import Foundation

func file(_ name: String) -> URL { URL(fileURLWithPath: CommandLine.arguments[1]).appendingPathComponent(name) }

func show<Scalar>(_ name: String, _ shaped: Shaped<Scalar>) { print("\(name): [\(shaped.shape), \(shaped.values)]") }

func refused(_ name: String, _ call: () throws -> Any) {
    do { _ = try call() } catch { print("\(name): \(error)") }
}

let odd = try Net3OddNameModel(file: file("odd.onnx"))
func call(
    ids: [Int64] = [5, -6, 2_147_483_647], mask: [Bool] = [true, false, true], padded: [Int8] = [1, 2, 3, 4, -5, 6],
    kept: Int32 = 2
) throws -> Net3OddNameModel.Outputs {
    let halves = Shaped<Float>(values: [0.1, 65519, 3e-8, -1e-5, 2049, 2051], shape: [2, 3])
    return try odd.run(in_1: ids, attentionMask: mask, attentionMask_1: halves, runner: padded, object_1: [0.5], kept: [kept])
}
let outputs = try call()
show("ids", outputs.inOut)
show("mask", outputs.attentionMaskOut)
show("halves", outputs.attentionMaskOut_1)
show("padded", outputs.runnerOut)
show("scalar", outputs.objectOut)
show("none kept", try call(kept: 0).runnerOut)
refused("too big") { try call(ids: [1, 2, 2_147_483_648]) }
refused("too long") { try call(ids: [0, 0, 0, 0, 0]) }
refused("unequal") { try call(mask: [true, true]) }
refused("too few") { try call(padded: [0, 0, 0, 0, 0]) }
refused("overflow") { try call(kept: -1) }

let labelled = try LabelsModel(file: file("labels.onnx"))
let ranked = try labelled.classify(scores: [2, 1, 3, 0])
print("logits: \(ranked.map(\.score))")
print("probabilities: \(try labelled.classify(scores: [0.125, 0.5, 0.125, 0.25]).map(\.score))")
try Data((ranked.map(\.label) + ManyModel.labels).joined(separator: "|").utf8).write(to: file("labels.out"))

for (number, line) in try String(contentsOf: file("pictures.txt"), encoding: .utf8).split(separator: "\n").enumerated() {
    let words = line.components(separatedBy: " ")
    let photo = try ModelPhoto(width: Int(words[0])!, height: Int(words[1])!, rgb: [UInt8](Data(contentsOf: file("\(number).rgb"))))
    let recipe = ImageRecipe(
        size: [12, 16], fit: .init(rawValue: words[3])!, resize: Int(words[4]), interpolation: .init(rawValue: words[5])!, fill: 200)
    try recipe.pixels(photo.upright(Int(words[2])!)).data.write(to: file("\(number).out"))
    if number == 0 { try Data(PhotoModel(file: file("photo.onnx")).run(photo).imageOut.values).write(to: file("model.out")) }
}
