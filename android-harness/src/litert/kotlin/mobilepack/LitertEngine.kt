package mobilepack

import org.tensorflow.lite.Interpreter
import org.tensorflow.lite.TensorFlowLite

/** LiteRT, and TensorFlow Lite before it. Names are those of the file's signature. */
class LitertEngine(file: ModelFile, inputs: List<String>, outputs: List<String>, threads: Int) : Engine {
    private val interpreter = Interpreter(file.map(), Interpreter.Options().setNumThreads(if (threads > 0) threads else -1))
    private val signature = interpreter.signatureKeys.first()

    // runSignature cannot resize an input that comes as a buffer, so names are turned into positions once.
    private val inputSlots = inputs.map { name ->
        val index = interpreter.getInputTensorFromSignature(name, signature).index()
        (0 until interpreter.inputTensorCount).first { interpreter.getInputTensor(it).index() == index }
    }
    private val outputSlots = outputs.map { name ->
        val index = interpreter.getOutputTensorFromSignature(name, signature).index()
        (0 until interpreter.outputTensorCount).first { interpreter.getOutputTensor(it).index() == index }
    }

    override val version: String get() = TensorFlowLite.runtimeVersion()

    override fun run(inputs: List<Tensor>): List<Tensor> {
        val buffers = arrayOfNulls<Any>(inputs.size)
        for ((slot, input) in inputSlots.zip(inputs)) {
            if (!interpreter.getInputTensor(slot).shape().contentEquals(input.shape)) interpreter.resizeInput(slot, input.shape)
            buffers[slot] = input.data()
        }
        interpreter.runForMultipleInputsOutputs(buffers, HashMap<Int, Any>())
        return outputSlots.map { slot ->
            val output = interpreter.getOutputTensor(slot)
            Tensor(DType.valueOf(output.dataType().name), output.shape()).also {
                if (it.count > 0) it.data().put(output.asReadOnlyBuffer())
            }
        }
    }

    override fun close() = interpreter.close()
}
