import Foundation

exit(launch(Array(CommandLine.arguments.dropFirst()), base: URL(fileURLWithPath: FileManager.default.currentDirectoryPath)))
