import Foundation

#if canImport(CryptoKit)
    import CryptoKit
#endif

enum Sha256 {
    /// Of a file; of a folder, the hash of its lines "HASH  RELATIVE/PATH\n", sorted by path.
    static func of(_ url: URL) throws -> String {
        func isFolder(_ url: URL) -> Bool {
            var folder: ObjCBool = false
            return FileManager.default.fileExists(atPath: url.path, isDirectory: &folder) && folder.boolValue
        }
        guard isFolder(url) else { return of(try Data(contentsOf: url, options: .alwaysMapped)) }
        let names = try FileManager.default.subpathsOfDirectory(atPath: url.path).sorted()
        let files = names.filter { !isFolder(url.appendingPathComponent($0)) }
        return of(Data(try files.map { "\(try of(url.appendingPathComponent($0)))  \($0)\n" }.joined().utf8))
    }

    #if canImport(CryptoKit)
        static func of(_ data: Data) -> String {
            SHA256.hash(data: data).map { String(format: "%02x", $0) }.joined()
        }
    #else
        /// Linux has no CryptoKit, and a package for it would be the harness's only dependency. This is FIPS 180-4.
        static func of(_ data: Data) -> String {
            let primes = (2...311).filter { number in !(2..<number).contains { number % $0 == 0 } }.map { Double($0) }
            func fraction(_ root: Double) -> UInt32 { UInt32(root.truncatingRemainder(dividingBy: 1) * 0x1p32) }
            func turn(_ word: UInt32, _ bits: UInt32) -> UInt32 { word &>> bits | word &<< (32 - bits) }
            let constants = primes.map { fraction(cbrt($0)) }
            var state = primes.prefix(8).map { fraction($0.squareRoot()) }
            var message = [UInt8](data) + [0x80]
            message += [UInt8](repeating: 0, count: (120 - message.count % 64) % 64)
            message += withUnsafeBytes(of: UInt64(data.count * 8).bigEndian) { [UInt8]($0) }
            var words = [UInt32](repeating: 0, count: 64)
            for block in stride(from: 0, to: message.count, by: 64) {
                for at in 0..<64 { words[at / 4] = words[at / 4] << 8 | UInt32(message[block + at]) }
                for at in 16..<64 {
                    let (early, late) = (words[at - 15], words[at - 2])
                    let first: UInt32 = turn(early, 7) ^ turn(early, 18) ^ (early >> 3)
                    let second: UInt32 = turn(late, 17) ^ turn(late, 19) ^ (late >> 10)
                    words[at] = words[at - 16] &+ first &+ words[at - 7] &+ second
                }
                var (a, b, c, d, e, f, g, h) = (state[0], state[1], state[2], state[3], state[4], state[5], state[6], state[7])
                for at in 0..<64 {
                    let choice: UInt32 = (e & f) ^ (~e & g)
                    let majority: UInt32 = (a & b) ^ (a & c) ^ (b & c)
                    let mixE: UInt32 = turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)
                    let mixA: UInt32 = turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)
                    let sum: UInt32 = h &+ mixE &+ choice &+ constants[at] &+ words[at]
                    (h, g, f, e) = (g, f, e, d &+ sum)
                    (d, c, b, a) = (c, b, a, sum &+ mixA &+ majority)
                }
                state = zip(state, [a, b, c, d, e, f, g, h]).map { $0 &+ $1 }
            }
            return state.map { String(format: "%08x", $0) }.joined()
        }
    #endif
}
