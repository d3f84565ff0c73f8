package mobilepack.harness.app;

import android.app.Activity;
import android.os.Build;
import android.os.Bundle;
import android.widget.TextView;
import java.io.File;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.Map;
import kotlin.io.FilesKt;
import mobilepack.harness.Harness;

/** Runs files/job into files/result, inside a real app's process, where a debugger or profiler can watch. */
public final class MainActivity extends Activity {
    @Override
    protected void onCreate(Bundle state) {
        super.onCreate(state);
        TextView text = new TextView(this);
        text.setFitsSystemWindows(true);
        text.setText("Running");
        setContentView(text);
        new Thread(() -> {
            String outcome = runJob();
            runOnUiThread(() -> text.setText(outcome));
        }).start();
    }

    private String runJob() {
        File job = new File(getFilesDir(), "job");
        File result = new File(getFilesDir(), "result");
        if (!job.isDirectory()) return "There is no job in " + job;
        FilesKt.deleteRecursively(result);
        Map<String, String> facts = new LinkedHashMap<>();
        facts.put("model", Build.MODEL);
        facts.put("android", Build.VERSION.RELEASE);
        facts.put("abi", Build.SUPPORTED_ABIS[0]);
        try {
            String error = Harness.run(job, result, facts);
            return error == null ? "The outputs are in " + result : error;
        } catch (IOException error) {
            return error.toString();
        }
    }
}
