/// The fields of job.json and result.json, as docs/exchange.md describes them.
enum Exchange {
    static let version = 1

    struct TensorFile: Codable {
        let name: String
        let dtype: ModelDType
        let shape: [Int]
        let file: String
        let sha256: String
    }

    struct Header: Decodable {
        let exchange: Int
        let id: String
    }

    struct Job: Decodable {
        struct Model: Decodable { let file: String }

        struct Case: Decodable {
            let name: String
            let inputs: [TensorFile]
            let photo: Bool?
        }

        let format: String
        let model: Model
        let outputs: [String]
        let threads: Int?
        let repeats: Int?
        let image: ImageRecipe?
        let cases: [Case]
    }

    struct Result: Encodable {
        struct Case: Encodable {
            let name: String
            let outputs: [TensorFile]
        }

        let exchange = version
        var id = ""
        var status = "error"
        var error: String?
        var modelSha256: String?
        var runtimeVersion: String?
        var device: [String: String] = [:]
        var timingsMs: [String: Double]?
        var peakMemoryBytes: Int?
        var cases: [Case] = []
    }
}
