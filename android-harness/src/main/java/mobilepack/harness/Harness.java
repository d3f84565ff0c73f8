package mobilepack.harness;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import kotlin.io.FilesKt;
import mobilepack.Engine;
import mobilepack.Fit;
import mobilepack.ImageRecipe;
import mobilepack.Interpolation;
import mobilepack.LocalFile;
import mobilepack.ModelFile;
import mobilepack.Photo;
import mobilepack.Tensor;

/** Runs a job through the same engine class that an app ships. Uses no Android API, and judges nothing. */
public final class Harness {
    private static final Gson JSON =
            new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();

    private final File jobFolder;
    private final File resultFolder;
    private final Exchange.Result result = new Exchange.Result();
    private Exchange.Job job;

    private Harness(File jobFolder, File resultFolder) {
        this.jobFolder = jobFolder;
        this.resultFolder = resultFolder;
    }

    /** Fills the result folder, and returns the error, or null if every case ran. */
    public static String run(File jobFolder, File resultFolder, Map<String, String> facts) throws IOException {
        Harness harness = new Harness(jobFolder, resultFolder);
        Exchange.Result result = harness.result;
        result.device = facts;
        new File(resultFolder, "outputs").mkdirs();
        try {
            harness.runJob();
            result.status = "ok";
        } catch (IOException | LinkageError | OutOfMemoryError error) {
            throw error; // the device's fault or the harness's, so not a verdict on the model
        } catch (Exception error) {
            Throwable cause = error;
            while (cause.getCause() != null) cause = cause.getCause();
            if (cause instanceof LinkageError) throw (LinkageError) cause;
            result.error = cause.toString();
            result.cases.clear();
        }
        // Renamed into place, so that whoever waits for the file never reads half of it.
        File partial = new File(resultFolder, "result.partial");
        FilesKt.writeText(partial, JSON.toJson(result), StandardCharsets.UTF_8);
        if (!partial.renameTo(new File(resultFolder, "result.json"))) throw new IOException("Cannot write result.json");
        return result.error;
    }

    private void runJob() throws Exception {
        job = JSON.fromJson(FilesKt.readText(new File(jobFolder, "job.json"), StandardCharsets.UTF_8), Exchange.Job.class);
        result.id = job.id;
        if (job.exchange != Exchange.VERSION) {
            throw new IllegalArgumentException("This harness reads exchange format " + Exchange.VERSION + ", not " + job.exchange);
        }
        File model = new File(jobFolder, job.model.file);
        result.modelSha256 = TensorFiles.sha256(new LocalFile(model).map());
        Exchange.Timings timings = new Exchange.Timings();
        long start = System.nanoTime();
        try (Engine engine = open(model)) {
            timings.load = since(start);
            result.runtimeVersion = engine.getVersion();
            double[] times = runCases(engine);
            timings.firstRun = times[0];
            if (job.repeats > 0) times = repeat(engine, inputsOf(job.cases.get(0)));
            Arrays.sort(times);
            timings.median = percentile(times, 0.5);
            timings.p90 = percentile(times, 0.9);
        }
        result.timingsMs = timings;
        result.peakMemoryBytes = peakMemory();
    }

    /** Each build of the harness holds one engine, named after its format. */
    private Engine open(File model) throws ReflectiveOperationException {
        List<String> inputs = new ArrayList<>();
        for (Exchange.TensorFile input : job.cases.get(0).inputs) inputs.add(input.name);
        String name = "mobilepack." + upper(job.format.substring(0, 1)) + job.format.substring(1) + "Engine";
        return (Engine) Class.forName(name)
                .getConstructor(ModelFile.class, List.class, List.class, int.class)
                .newInstance(new LocalFile(model), inputs, job.outputs, job.threads);
    }

    private double[] runCases(Engine engine) throws IOException {
        double[] times = new double[job.cases.size()];
        for (int number = 0; number < times.length; number++) {
            List<Tensor> inputs = inputsOf(job.cases.get(number));
            long start = System.nanoTime();
            List<Tensor> outputs = engine.run(inputs);
            times[number] = since(start);
            if (outputs.size() != job.outputs.size()) {
                throw new IllegalStateException("the model gave " + outputs.size() + " outputs, not " + job.outputs.size());
            }
            Exchange.ResultCase done = new Exchange.ResultCase();
            done.name = job.cases.get(number).name;
            for (int index = 0; index < outputs.size(); index++) {
                String file = "outputs/" + number + "_" + index + ".bin";
                done.outputs.add(TensorFiles.write(resultFolder, file, job.outputs.get(index), outputs.get(index)));
            }
            result.cases.add(done);
        }
        return times;
    }

    private double[] repeat(Engine engine, List<Tensor> inputs) {
        double[] times = new double[job.repeats];
        for (int index = 0; index < times.length; index++) {
            long start = System.nanoTime();
            engine.run(inputs);
            times[index] = since(start);
        }
        return times;
    }

    private List<Tensor> inputsOf(Exchange.JobCase jobCase) throws IOException {
        List<Tensor> inputs = new ArrayList<>();
        for (Exchange.TensorFile input : jobCase.inputs) inputs.add(TensorFiles.read(jobFolder, input));
        if (jobCase.photo) {
            Exchange.Recipe image = job.image;
            ImageRecipe recipe = new ImageRecipe(image.size[0], image.size[1], Fit.valueOf(upper(image.fit)),
                    image.resize, Interpolation.valueOf(upper(image.interpolation)), image.fill);
            Tensor whole = inputs.get(0);
            inputs.set(0, recipe.pixels(Photo.fromRgb(whole.getShape()[2], whole.getShape()[1], whole.bytes())));
        }
        return inputs;
    }

    private static String upper(String text) {
        return text.toUpperCase(Locale.ROOT);
    }

    private static double since(long start) {
        return (System.nanoTime() - start) / 1e6;
    }

    private static double percentile(double[] sorted, double share) {
        double position = share * (sorted.length - 1);
        double below = sorted[(int) position];
        return below + (sorted[(int) Math.ceil(position)] - below) * (position % 1);
    }

    private static Long peakMemory() {
        File status = new File("/proc/self/status");
        if (!status.canRead()) return null;
        for (String line : FilesKt.readLines(status, StandardCharsets.UTF_8)) {
            if (line.startsWith("VmHWM:")) return Long.parseLong(line.replaceAll("\\D", "")) * 1024;
        }
        return null;
    }
}
