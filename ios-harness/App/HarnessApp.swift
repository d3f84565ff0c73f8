import SwiftUI

/// Runs one job from its Documents folder and exits, which is what `simctl` and `devicectl` wait for.
@main
struct HarnessApp: App {
    var body: some Scene {
        WindowGroup {
            Text("mobilepack harness").task {
                UIApplication.shared.isIdleTimerDisabled = true  // a locked phone suspends the app
                // Off the main thread, which iOS would kill for not answering.
                Thread.detachNewThread { work(Array(CommandLine.arguments.dropFirst())) }
            }
        }
    }
}

private func work(_ arguments: [String]) {
    let documents = FileManager.default.urls(for: .documentDirectory, in: .userDomainMask)[0]
    if arguments.isEmpty { return }  // opened from the home screen
    if arguments[0] == "remove" {  // devicectl copies files, but cannot delete them
        for name in arguments.dropFirst() { try? FileManager.default.removeItem(at: documents.appendingPathComponent(name)) }
        exit(0)
    }
    _exit(launch(arguments, base: documents))  // some runtimes crash in exit handlers
}
