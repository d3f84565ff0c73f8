package mobilepack

import org.pytorch.IValue
import org.pytorch.LiteModuleLoader
import org.pytorch.MemoryFormat
import org.pytorch.PyTorchAndroid
import org.pytorch.DType as TorchType
import org.pytorch.Tensor as TorchTensor

/** PyTorch Mobile's lite interpreter. Tensors go by position, so their names are not needed. */
@Suppress("UNUSED_PARAMETER")
class LiteEngine(file: ModelFile, inputs: List<String>, outputs: List<String>, threads: Int) : Engine {
    private val module = LiteModuleLoader.load(file.path())

    init {
        if (threads > 0) PyTorchAndroid.setNumThreads(threads)
    }

    override val version: String? = null

    override fun run(inputs: List<Tensor>): List<Tensor> {
        val result = module.forward(*Array(inputs.size) { IValue.from(wrap(inputs[it])) })
        return (if (result.isTuple) result.toTuple() else arrayOf(result)).map { copy(it.toTensor()) }
    }

    private fun wrap(input: Tensor): TorchTensor = when (input.dtype) {
        DType.UINT8 -> TorchTensor.fromBlobUnsigned(input.data(), input.longShape())
        DType.INT8 -> TorchTensor.fromBlob(input.data(), input.longShape())
        DType.INT32 -> TorchTensor.fromBlob(input.data().asIntBuffer(), input.longShape())
        DType.INT64 -> TorchTensor.fromBlob(input.data().asLongBuffer(), input.longShape())
        DType.FLOAT32 -> TorchTensor.fromBlob(input.data().asFloatBuffer(), input.longShape())
        DType.FLOAT64 -> TorchTensor.fromBlob(input.data().asDoubleBuffer(), input.longShape())
        else -> throw IllegalArgumentException("PyTorch's Java binding has no ${input.dtype}.")
    }

    private fun copy(output: TorchTensor): Tensor {
        val shape = output.shape().toShape()
        val stored = when (output.dtype()!!) {
            TorchType.UINT8 -> Tensor.of(DType.UINT8, shape, output.dataAsUnsignedByteArray)
            TorchType.INT8 -> Tensor.of(DType.INT8, shape, output.dataAsByteArray)
            TorchType.INT32 -> Tensor.of(DType.INT32, shape, output.dataAsIntArray)
            TorchType.INT64 -> Tensor.of(DType.INT64, shape, output.dataAsLongArray)
            TorchType.FLOAT32 -> Tensor.of(DType.FLOAT32, shape, output.dataAsFloatArray)
            TorchType.FLOAT64 -> Tensor.of(DType.FLOAT64, shape, output.dataAsDoubleArray)
        }
        return if (output.memoryFormat() == MemoryFormat.CONTIGUOUS || stored.count == 0) stored else rowMajor(stored)
    }

    /** The binding hands over channels-last data as it lies, under the channels-first shape. */
    private fun rowMajor(stored: Tensor): Tensor {
        val channels = stored.shape[1]
        val area = stored.count / stored.shape[0] / channels
        val width = stored.dtype.bytes
        val from = stored.bytes()
        val result = Tensor(stored.dtype, stored.shape)
        val to = result.data()
        for (plane in 0 until stored.shape[0] * channels) {
            val first = plane / channels * area * channels + plane % channels
            for (point in 0 until area) to.put(from, (first + point * channels) * width, width)
        }
        return result
    }

    override fun close() = module.destroy()
}
