package mobilepack.harness;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Locale;
import mobilepack.DType;
import mobilepack.LocalFile;
import mobilepack.Tensor;

/** Raw tensors on disk, with their hashes. */
final class TensorFiles {
    private TensorFiles() {}

    static Tensor read(File folder, Exchange.TensorFile entry) throws IOException {
        Tensor tensor = new Tensor(DType.valueOf(entry.dtype.toUpperCase(Locale.ROOT)), entry.shape);
        ByteBuffer stored = new LocalFile(new File(folder, entry.file)).map();
        if (stored.remaining() != tensor.data().remaining() || !sha256(stored.duplicate()).equals(entry.sha256)) {
            throw new IOException("Input '" + entry.name + "' (" + entry.file + ") was damaged in transfer");
        }
        tensor.data().put(stored);
        return tensor;
    }

    static Exchange.TensorFile write(File folder, String file, String name, Tensor tensor) throws IOException {
        try (FileOutputStream stream = new FileOutputStream(new File(folder, file))) {
            ByteBuffer data = tensor.data();
            while (data.hasRemaining()) stream.getChannel().write(data);
        }
        Exchange.TensorFile entry = new Exchange.TensorFile();
        entry.name = name;
        entry.dtype = tensor.getDtype().name().toLowerCase(Locale.ROOT);
        entry.shape = tensor.getShape();
        entry.file = file;
        entry.sha256 = sha256(tensor.data());
        return entry;
    }

    static String sha256(ByteBuffer data) {
        try {
            MessageDigest digest = MessageDigest.getInstance("SHA-256");
            digest.update(data);
            return String.format("%064x", new BigInteger(1, digest.digest()));
        } catch (NoSuchAlgorithmException error) {
            throw new AssertionError(error); // every Java platform has it
        }
    }
}
