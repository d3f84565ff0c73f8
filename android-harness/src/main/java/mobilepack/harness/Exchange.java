package mobilepack.harness;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** The fields of job.json and result.json, as docs/exchange.md describes them. */
final class Exchange {
    static final int VERSION = 1;

    private Exchange() {}

    static final class TensorFile {
        String name;
        String dtype;
        int[] shape;
        String file;
        String sha256;
    }

    static final class ModelFile {
        String file;
        String sha256;
    }

    static final class Recipe {
        int[] size;
        String fit;
        Integer resize;
        String interpolation;
        int fill;
    }

    static final class JobCase {
        String name;
        List<TensorFile> inputs;
        boolean photo;
    }

    static final class Job {
        int exchange;
        String id;
        String format;
        String runtimeVersion;
        ModelFile model;
        List<String> outputs;
        int threads = 1;
        int repeats;
        Recipe image;
        List<JobCase> cases;
    }

    static final class ResultCase {
        String name;
        final List<TensorFile> outputs = new ArrayList<>();
    }

    static final class Timings {
        double load;
        double firstRun;
        double median;
        double p90;
    }

    static final class Result {
        final int exchange = VERSION;
        String id = "";
        String status = "error";
        String error;
        String modelSha256;
        String runtimeVersion;
        Map<String, String> device;
        Timings timingsMs;
        Long peakMemoryBytes;
        final List<ResultCase> cases = new ArrayList<>();
    }
}
