package mobilepack.harness;

import java.io.File;
import java.util.LinkedHashMap;
import java.util.Map;

/** The harness without installation: {@code app_process / mobilepack.harness.Main JOB RESULT [FACT=VALUE ...]}. */
public final class Main {
    /** The exit status when the job could not be tried. With 0, result.json says how it went. */
    private static final int NOT_RUN = 3;

    private Main() {}

    public static void main(String[] arguments) {
        int status = 0;
        try {
            Map<String, String> facts = new LinkedHashMap<>();
            for (int index = 2; index < arguments.length; index++) {
                String[] fact = arguments[index].split("=", 2);
                facts.put(fact[0], fact[1]);
            }
            Harness.run(new File(arguments[0]), new File(arguments[1]), facts);
        } catch (Throwable error) {
            // Uncaught, Android would send it to the system log and print only "Killed".
            for (Throwable cause = error; cause != null; cause = cause.getCause()) System.err.println(cause);
            status = NOT_RUN;
        }
        Runtime.getRuntime().halt(status); // runtimes leave threads behind, and some crash in exit handlers
    }
}
